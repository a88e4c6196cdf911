// What a back end provides for COCO masks. See Note [Edges] in core/coco/edges.h.
// Every pointer is to device memory. Only encode and generate wait for the device, each once.
#pragma once

#include <cstdint>
#include <functional>
#include <variant>

#include "core/coco/affine.h"
#include "core/coco/foreground.h"
#include "core/coco/geometry.h"
#include "core/coco/paint.h"
#include "core/coco/upsample.h"
#include "core/context.h"

namespace rle::coco {

// The height of each mask.
struct Heights {
  const int64_t* each;  // Null if all masks share one height.
  int64_t common;

  RLE_HOST_DEVICE int64_t operator[](int64_t mask) const {
    return each != nullptr ? each[mask] : common;
  }
};

struct MeasuredMasks {
  MaskList runs;
  const Extent* extents;
};

// Masks in the order in which non-maximum suppression visits them. A rank is an index into `order`.
struct RankedMasks {
  MeasuredMasks masks;
  const int64_t* order;
  // The group of each mask, or null. Only masks of one group suppress each other.
  const int64_t* groups;
  bool by_smaller;  // Whether shared pixels are divided by the smaller area, and not by the union.

  RLE_HOST_DEVICE int64_t count() const { return masks.runs.count; }
  RLE_HOST_DEVICE int64_t mask_at(int64_t rank) const {
    return clamped<int64_t>(order[rank], 0, count() - 1);
  }
  RLE_HOST_DEVICE MaskRuns runs(int64_t rank) const { return masks.runs[mask_at(rank)]; }
  RLE_HOST_DEVICE const Extent& extent(int64_t rank) const { return masks.extents[mask_at(rank)]; }
  RLE_HOST_DEVICE int64_t group(int64_t rank) const {
    return groups != nullptr ? groups[mask_at(rank)] : 0;
  }

  // What is compared with the threshold, for two masks that share `overlap` pixels.
  RLE_HOST_DEVICE double ratio(int64_t overlap, const Extent& a, const Extent& b) const {
    return a.area <= b.area ? iou_of(overlap, a, b, by_smaller) : iou_of(overlap, b, a, by_smaller);
  }

  // False where groups, boxes and areas alone show that neither suppresses the other.
  RLE_HOST_DEVICE bool may_suppress(int64_t rank, int64_t other, double threshold) const {
    if (groups != nullptr && groups[mask_at(rank)] != groups[mask_at(other)]) return false;
    const Extent& a = extent(rank);
    const Extent& b = extent(other);
    return ratio(a.meets(b) ? min_of(a.area, b.area) : 0, a, b) > threshold;
  }
};

// Compares each of `a` with each of `b`, or pair by pair, where a batch of one serves for all.
struct Comparison {
  MeasuredMasks a;
  MeasuredMasks b;
  bool paired;
  int64_t results;
  const uint8_t* crowds;  // Null, or a flag for each of `b`.
  double empty;           // The IoU of two empty masks.
  double* ious;           // One of these two is null.
  int64_t* overlaps;

  RLE_HOST_DEVICE int64_t row_of(int64_t result) const {
    return paired ? min_of(result, a.runs.count - 1) : result / b.runs.count;
  }
  RLE_HOST_DEVICE int64_t column_of(int64_t result, int64_t row) const {
    return paired ? min_of(result, b.runs.count - 1) : result - row * b.runs.count;
  }

  RLE_HOST_DEVICE void store(int64_t result, int64_t row, int64_t column, int64_t overlap) const {
    if (overlaps != nullptr) {
      overlaps[result] = overlap;
    } else if (overlap == 0) {
      ious[result] = (a.extents[row].area | b.extents[column].area) == 0 ? empty : 0;
    } else {
      const bool crowd = crowds != nullptr && crowds[column] != 0;
      ious[result] = iou_of(overlap, a.extents[row], b.extents[column], crowd);
    }
  }
};

// An edge takes as long as moving this many bytes.
inline constexpr int64_t kBytesPerEdge = 16;

using Generator =
    std::variant<Combine, Crop, Flip, Resize<Sampling::kNearest>, Resize<Sampling::kNearestExact>,
                 Resize<Sampling::kNearestExactLarge>, Upsample<false>, Upsample<true>, Affine>;

struct Generation {
  Generator generator;
  int64_t count;
  Sizes sizes;    // The sizes of the new masks.
  int64_t edges;  // Roughly how many are read or made. Only speed depends on this.
};

using AllocateEdges = std::function<uint32_t*(int64_t count)>;

class Kernels {
 public:
  // Writes count + 1 offsets, and calls the allocator once, with the exact number of edges.
  // The mask [[0, 1], [1, 1]] gives the offsets [0, 2] and the edges [1, 4].
  // Returns whether a Foreground that `watches` found an unusual pixel.
  virtual bool encode(Context&, const Pixels&, const Foreground&, int64_t* offsets,
                      const AllocateEdges&) const = 0;

  // Writes 0 or 1 to each pixel, in row-major order. There must be at least one pixel.
  virtual void decode(Context&, const MaskList&, int64_t height, int64_t width,
                      uint8_t* pixels) const = 0;

  virtual void count_pixels(Context&, const MaskList&, int64_t* areas) const = 0;

  virtual void measure(Context&, const MaskList&, const Heights&, Extent* extents) const = 0;

  virtual void compare(Context&, const Comparison&) const = 0;

  // Writes offsets and edges as encode does. See Note [Generators] in generators.h.
  virtual void generate(Context&, const Generation&, int64_t* offsets,
                        const AllocateEdges&) const = 0;

  // There must be at least one pixel.
  virtual void paint(Context&, const LabelMap&) const = 0;

  // Greedy NMS: keeps each rank whose ratio with every kept rank before it is at most `threshold`.
  virtual void suppress(Context&, const RankedMasks&, double threshold, uint8_t* kept) const = 0;

 protected:
  ~Kernels() = default;
};

}  // namespace rle::coco
