// Software prefetching. The hardware prefetcher stops at page boundaries, and loses the stream
// whenever the other steps of a tile interrupt the reads.
#pragma once

#include <cstdint>

#include "core/layout.h"

namespace rle::cpu {

// How far ahead to prefetch, in bytes, for a loop that reads `step_bytes` at a time.
constexpr int64_t prefetch_distance(int step_bytes) {
  return step_bytes <= 128 ? 4096 : step_bytes <= 256 ? 2048 : 1024;
}

// The distance for a loop over rows with unit stride. It is a number of whole rows, so as to skip
// their padding.
inline int64_t prefetch_distance(int step_bytes, const Layout& layout, int width) {
  const int64_t distance = prefetch_distance(step_bytes);
  if (layout.rank == 1 || layout.sizes[0] > 2 * distance / width) return distance;
  return ceil_div(distance, layout.sizes[0] * width) * layout.strides[1] * width;
}

// Prefetches kBytes, `distance` bytes ahead of `address`.
template <int kBytes = 64>
[[gnu::always_inline]] inline void prefetch_ahead(const void* address,
                                                  int64_t distance = prefetch_distance(kBytes)) {
#pragma GCC unroll 16
  for (int line = 0; line < kBytes; line += 64) {
    // The address is an integer, as it may lie past the array. A prefetch never faults.
    const uintptr_t target = reinterpret_cast<uintptr_t>(address) + distance + line;
    __builtin_prefetch(reinterpret_cast<const void*>(target));  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace rle::cpu
