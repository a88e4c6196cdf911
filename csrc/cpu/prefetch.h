#pragma once

#include <cstdint>

namespace rle::cpu {

// Asks for the kBytes that a loop reading at `address` will want soon. The hardware's own
// prefetcher stops at each page, and whenever a tile's other steps interrupt the stream.
template <int kBytes = 64>
[[gnu::always_inline]] inline void prefetch_ahead(const void* address) {
  constexpr uintptr_t kDistance = kBytes <= 128 ? 4096 : 2048;
#pragma GCC unroll 16
  for (int line = 0; line < kBytes; line += 64) {
    // In integers, as the target may lie past the array. A prefetch never faults.
    const uintptr_t target = reinterpret_cast<uintptr_t>(address) + kDistance + line;
    __builtin_prefetch(reinterpret_cast<const void*>(target));  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace rle::cpu
