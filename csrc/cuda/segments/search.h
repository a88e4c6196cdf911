// Finds entries by their bounds, with a whole warp.
#pragma once

#include "core/segments/bounds.h"
#include "cuda/launch.h"

namespace rle::cuda {

inline bool suits_warp_search(const Bounds& bounds) { return bounds.count < 1 << 30; }

// Bounds::ending_after, from entry `low` on.
RLE_DEVICE int warp_ending_after(const Bounds& bounds, int64_t place, int low = 0) {
  return warp_last_at_most(low, static_cast<int>(bounds.count) + 1, place,
                           [&](int later) { return bounds.ends[later - 1]; });
}

}  // namespace rle::cuda
