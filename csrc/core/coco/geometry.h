// Areas, boxes and overlaps, counted on runs. See Note [Edges] in core/coco/edges.h.
#pragma once

#include <cstdint>

#include "core/coco/edges.h"

namespace rle::coco {

// A mask's area and box: one row of an int64 tensor. `right` and `bottom` lie just outside.
struct Extent {
  int64_t area;
  int64_t left;
  int64_t top;
  int64_t right;
  int64_t bottom;

  // The identity of JoinExtents.
  RLE_HOST_DEVICE static Extent none() { return {0, kInt64Max, kInt64Max, 0, 0}; }

  // `height` is not 0.
  RLE_HOST_DEVICE static Extent of_run(uint32_t begin, uint32_t end, uint32_t height) {
    const uint32_t length = end - begin;
    const uint32_t column = begin / height;
    const uint32_t row = begin % height;
    if (length <= height - row) return {length, column, row, column + int64_t{1}, row + length};
    return {length, column, 0, (end - 1) / height + int64_t{1}, height};
  }

  // All zeros for an empty mask.
  RLE_HOST_DEVICE Extent finished() const { return area > 0 ? *this : Extent{}; }

  RLE_HOST_DEVICE bool meets(const Extent& other) const {
    return max_of(left, other.left) < min_of(right, other.right) &&
           max_of(top, other.top) < min_of(bottom, other.bottom);
  }
};

inline constexpr int64_t kExtentColumns = sizeof(Extent) / sizeof(int64_t);

struct JoinExtents {
  RLE_HOST_DEVICE Extent operator()(const Extent& a, const Extent& b) const {
    return {a.area + b.area, min_of(a.left, b.left), min_of(a.top, b.top), max_of(a.right, b.right),
            max_of(a.bottom, b.bottom)};
  }
};

// Joins the runs first, first + step, and so on.
RLE_HOST_DEVICE Extent extent_of(MaskRuns runs, int64_t height, int64_t first, int64_t step) {
  const auto rows = static_cast<uint32_t>(clamped<int64_t>(height, 1, kMaxPixels));
  Extent extent = Extent::none();
  for (int64_t run = first; run < runs.count; run += step) {
    extent = JoinExtents{}(extent, Extent::of_run(runs.begin(run), runs.end(run), rows));
  }
  return extent;
}

// The area of the runs first, first + step, and so on.
RLE_HOST_DEVICE int64_t area_of(MaskRuns runs, int64_t first = 0, int64_t step = 1) {
  uint32_t area = 0;
  for (int64_t run = first; run < runs.count; run += step) area += runs.end(run) - runs.begin(run);
  return area;
}

// The extent of a whole mask, on the host. Most runs lie in the column of the run before or in the
// next column, and so need no division.
inline Extent extent_of(MaskRuns runs, int64_t height) {
  if (runs.count == 0 || height <= 0) return {};
  height = min_of(height, kMaxPixels);
  const int64_t left = runs.begin(0) / height;
  int64_t top = height;
  int64_t bottom = 0;
  for (int64_t run = 0, origin = left * height; run < runs.count; ++run) {
    origin += runs.begin(run) - origin >= height ? height : 0;
    if (runs.begin(run) - origin >= height) [[unlikely]]
      origin = runs.begin(run) / height * height;
    top = min_of(top, runs.begin(run) - origin);
    bottom = max_of(bottom, runs.end(run) - origin);
  }
  const int64_t right = ceil_div(runs.end(runs.count - 1), height);
  return {area_of(runs), left, bottom > height ? 0 : max_of<int64_t>(top, 0), right,
          min_of(bottom, height)};
}

// Counts the pixels that two masks share, by merging their lists of runs. A step has no branches,
// which noisy masks would mispredict.
class OverlapWalk {
 public:
  RLE_HOST_DEVICE OverlapWalk(MaskRuns a, MaskRuns b) {
    if (a.count > 0) b = b.from(a.begin(0));
    if (b.count > 0) a = a.from(b.begin(0));
    a_ = a.edges;
    b_ = b.edges;
    a_end_ = a.edges + 2 * a.count;
    b_end_ = b.edges + 2 * b.count;
  }

  RLE_HOST_DEVICE bool done() const { return a_ == a_end_ || b_ == b_end_; }

  RLE_HOST_DEVICE void step() {
    const uint32_t a_end = a_[1];
    const uint32_t b_end = b_[1];
    const uint32_t end = min_of(a_end, b_end);
    shared_ += end - min_of(end, max_of(a_[0], b_[0]));
    a_ += 2 * static_cast<int64_t>(a_end <= b_end);
    b_ += 2 * static_cast<int64_t>(b_end <= a_end);
  }

  // The number of pixels in both masks.
  RLE_HOST_DEVICE uint32_t finish() {
    while (!done()) step();
    return shared_;
  }

 private:
  const uint32_t* a_;
  const uint32_t* b_;
  const uint32_t* a_end_;
  const uint32_t* b_end_;
  uint32_t shared_ = 0;
};

// Each step of a walk depends on the one before, so two halves are interleaved to hide the latency.
inline int64_t overlap_of(MaskRuns a, MaskRuns b) {
  OverlapWalk front(a.slice(0, a.count / 2), b);
  OverlapWalk back(a.slice(a.count / 2, a.count), b);
  while (!front.done() && !back.done()) {
    front.step();
    back.step();
  }
  return int64_t{front.finish()} + back.finish();
}

// If `b` is a crowd, COCO divides by the area of `a` and not by the union. Doubles hold all these
// sums exactly.
RLE_HOST_DEVICE double iou_of(int64_t overlap, const Extent& a, const Extent& b, bool crowd) {
  if (overlap == 0) return 0;
  const auto shared = static_cast<double>(overlap);
  const double only_b = crowd ? 0 : static_cast<double>(b.area) - shared;
  return shared / (static_cast<double>(a.area) + only_b);
}

}  // namespace rle::coco
