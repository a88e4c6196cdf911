// What a back end provides for COCO masks. See Note [Edges] in core/coco/edges.h.
// Every pointer is to device memory. Only encode waits for the device, and only once.
#pragma once

#include <cstdint>
#include <functional>

#include "core/coco/foreground.h"
#include "core/coco/geometry.h"
#include "core/context.h"

namespace rle::coco {

// Dense masks of shape (count, height, width), with strides in elements.
struct Pixels {
  const char* data;
  int64_t count;
  int64_t height;
  int64_t width;
  int64_t mask_stride;
  int64_t row_stride;
  int64_t column_stride;
};

struct MeasuredMasks {
  MaskList runs;
  const Extent* extents;
};

// Masks in the order in which non-maximum suppression visits them. A rank is an index into `order`.
struct RankedMasks {
  MeasuredMasks masks;
  const int64_t* order;

  RLE_HOST_DEVICE int64_t count() const { return masks.runs.count; }
  RLE_HOST_DEVICE int64_t mask_at(int64_t rank) const {
    return clamped<int64_t>(order[rank], 0, count() - 1);
  }
  RLE_HOST_DEVICE MaskRuns runs(int64_t rank) const { return masks.runs[mask_at(rank)]; }
  RLE_HOST_DEVICE const Extent& extent(int64_t rank) const { return masks.extents[mask_at(rank)]; }
};

using AllocateEdges = std::function<uint32_t*(int64_t count)>;

class Kernels {
 public:
  // Writes count + 1 offsets, and calls the allocator once, with the exact number of edges.
  // The mask [[0, 1], [1, 1]] gives the offsets [0, 2] and the edges [1, 4].
  virtual void encode(Context&, const Pixels&, const Foreground&, int64_t* offsets,
                      const AllocateEdges&) const = 0;

  // Writes 0 or 1 to each pixel, in row-major order. There must be at least one pixel.
  virtual void decode(Context&, const MaskList&, int64_t height, int64_t width,
                      uint8_t* pixels) const = 0;

  virtual void measure(Context&, const MaskList&, const int64_t* heights,
                       Extent* extents) const = 0;

  // Writes a row for each of `a`. `crowds` is null, or has a flag for each of `b`.
  virtual void iou(Context&, const MeasuredMasks& a, const MeasuredMasks& b, const uint8_t* crowds,
                   double* ious) const = 0;

  // Greedy NMS: keeps each rank whose IoU with every kept rank before it is at most `threshold`.
  virtual void suppress(Context&, const RankedMasks&, double threshold, uint8_t* kept) const = 0;

 protected:
  ~Kernels() = default;
};

}  // namespace rle::coco
