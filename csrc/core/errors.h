#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>

namespace rle {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Refuses bad input. Python sees a ValueError.
template <class... Parts>
[[noreturn]] [[gnu::cold]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(concat(parts...));
}

// A shape as Python prints it: (), (3,) or (2, 3).
inline std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "(";
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    text += (dim == 0 ? "" : ", ") + std::to_string(shape[dim]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace rle
