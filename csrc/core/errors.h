#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>

#include "core/backend.h"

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

// Note [Raced inputs]
// Another thread or stream may write to an input during a call. So no address, and no size of a
// result, may depend on two reads of an input being equal. A kernel keeps its first read, or clamps
// the second read to the first, or compares the two and has the call end with this error. Values
// may be read again freely, as any value is valid.
[[noreturn]] [[gnu::cold]] inline void input_changed() {
  throw std::runtime_error(
      "the input changed while rle was reading it, so another thread or stream is writing to it. "
      "Wait for that writer, or pass a copy");
}

// Python sees a torch.OutOfMemoryError; see Note [Out of memory] in ops/failures.h. Batch-size
// finders match the error text of torch's allocators, so the message begins with that text.
class RLE_EXPORT OutOfMemory : public std::runtime_error {
 public:
  OutOfMemory(DeviceKind device, const std::string& detail)
      : std::runtime_error(
            (device == DeviceKind::kCuda
                 ? "CUDA out of memory. "
                 : "CPU out of memory. DefaultCPUAllocator: can't allocate memory. ") +
            detail) {}

  // For a std::bad_alloc.
  static OutOfMemory on_heap() { return {DeviceKind::kCpu, "rle could not allocate on the heap."}; }
};

// A shape as Python prints it: (), (3,) or (2, 3).
inline std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "(";
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    text += (dim == 0 ? "" : ", ") + std::to_string(shape[dim]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace rle
