#include "core/coco/labels.h"

#include <array>
#include <numeric>

namespace rle::coco {

// A radix sort, which skips the bytes in which all labels agree.
std::vector<uint32_t> order_of_labels(std::span<const int64_t> labels,
                                      std::optional<int64_t> skipped) {
  const auto key = [&](size_t index) { return static_cast<uint64_t>(labels[index]) ^ 1ULL << 63; };
  std::vector<uint32_t> order(labels.size());
  size_t kept = 0;
  uint64_t differing = 0;
  for (size_t index = 0; index < labels.size(); ++index) {
    order[kept] = static_cast<uint32_t>(index);
    kept += labels[index] != skipped ? 1 : 0;
    differing |= key(index) ^ key(0);
  }
  order.resize(kept);

  std::vector<uint32_t> sorted(kept);
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xFF) == 0) continue;
    std::array<uint32_t, 256> next{};
    for (const uint32_t index : order) ++next[key(index) >> shift & 0xFF];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
    for (const uint32_t index : order) sorted[next[key(index) >> shift & 0xFF]++] = index;
    order.swap(sorted);
  }
  return order;
}

}  // namespace rle::coco
