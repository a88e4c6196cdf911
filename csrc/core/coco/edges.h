// Note [Edges]
// Pixels are numbered column by column. A mask is held as its edges: the first pixel of each
// foreground run and the pixel after its last. Edges come in pairs and strictly increase, so a mask
// has one form however its counts were written. The counts [1, 2, 3] give the edges [1, 3].
#pragma once

#include <cstdint>

#include "core/integers.h"

namespace rle::coco {

// The limit for one mask, so that an edge fits in 32 bits.
inline constexpr int64_t kMaxPixels = UINT32_MAX;

// The foreground runs of one mask.
struct MaskRuns {
  const uint32_t* edges;
  int64_t count;

  RLE_HOST_DEVICE uint32_t begin(int64_t run) const { return edges[2 * run]; }
  RLE_HOST_DEVICE uint32_t end(int64_t run) const { return edges[2 * run + 1]; }

  RLE_HOST_DEVICE MaskRuns slice(int64_t first, int64_t last) const {
    return {edges + 2 * first, last - first};
  }

  // Without the runs that lie wholly before `pixel`.
  RLE_HOST_DEVICE MaskRuns from(int64_t pixel) const {
    if (count == 0 || end(0) > pixel) return *this;
    return slice(last_at_most(0, count, pixel, [this](int64_t run) { return end(run); }) + 1,
                 count);
  }
};

// The runs of several masks. Wrong offsets or edges give wrong results, but stay in bounds.
struct MaskList {
  const uint32_t* edges;
  int64_t edge_count;
  const int64_t* offsets;  // The index of each mask's first edge, and then the total.
  int64_t count;

  RLE_HOST_DEVICE MaskRuns operator[](int64_t mask) const {
    const int64_t first = clamped<int64_t>(offsets[mask], 0, edge_count);
    return {edges + first, (clamped(offsets[mask + 1], first, edge_count) - first) / 2};
  }
};

// Checks edges in host memory that only this thread can write. Masks are valid when they are made
// and are never modified, so invalid edges mean that their source changed while it was read.
void require_unchanged(const uint32_t* edges, int64_t count, int64_t pixels);

// Refuses a size that is negative or has more than kMaxPixels.
int64_t checked_pixels(int64_t height, int64_t width);

}  // namespace rle::coco
