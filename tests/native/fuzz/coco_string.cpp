// Any string is either refused, or gives well-formed edges that survive being written and read.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/coco/counts.h"

namespace {

using Edges = std::vector<uint32_t>;

void require(bool holds) {
  if (!holds) std::abort();
}

std::optional<Edges> read(std::string_view text, int64_t pixels) {
  Edges edges(rle::coco::max_edges(std::ssize(text)));
  try {
    edges.resize(rle::coco::read_string(text, pixels, edges.data()));
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
  return edges;
}

void check_round_trip(const Edges& edges, int64_t pixels) {
  require(edges.size() % 2 == 0);
  require(std::adjacent_find(edges.begin(), edges.end(), std::greater_equal<>()) == edges.end());
  require(edges.empty() || edges.back() <= pixels);
  const rle::coco::MaskRuns runs{edges.data(), std::ssize(edges) / 2};
  std::vector<char> text(rle::coco::max_characters(runs));
  const int64_t length = rle::coco::write_string(runs, pixels, text.data());
  require(read({text.data(), static_cast<size_t>(length)}, pixels) == edges);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // The input as a number of pixels and a string.
  uint32_t pixels = 0;
  if (size < sizeof(pixels)) return 0;
  std::memcpy(&pixels, data, sizeof(pixels));
  const std::string_view text(reinterpret_cast<const char*>(data) + sizeof(pixels),
                              size - sizeof(pixels));
  if (const auto edges = read(text, pixels)) check_round_trip(*edges, pixels);

  // Few strings have the right sum, so the input also serves as the edges of a valid mask.
  Edges edges(size / sizeof(uint32_t));
  std::memcpy(edges.data(), data, edges.size() * sizeof(uint32_t));
  std::sort(edges.begin(), edges.end());
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  pixels = edges.back();
  edges.resize(edges.size() / 2 * 2);
  check_round_trip(edges, pixels);
  return 0;
}
