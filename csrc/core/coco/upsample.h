// Resizes logits bilinearly and thresholds them, as a generator. See Note [Generators].
//
// A cell lies between four neighbouring logits. If they are all on one side of the threshold, so is
// all of the cell. So the logits are first encoded as they are, and only the cells along that
// outline are interpolated.
//
// The exception is +infinity. Torch multiplies it by a weight of 0 like any other logit, and the
// NaN that this gives is background.
#pragma once

#include <cfloat>
#include <variant>

#include "core/coco/generators.h"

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

struct Upsample {
  using Bilinear = Axis<Sampling::kBilinear>;

  Pixels logits;  // Has at least one row and one column.
  Dtype dtype;
  float threshold;
  MaskList above;  // Where the logits, as float32, are above the threshold.
  bool infinite;   // Whether any logit is +infinity. Inner cells are then interpolated as well.
  Boxes boxes;

  // Walks down one column, and tells whether a row is above the threshold and up to which row that
  // holds.
  struct Side {
    const uint32_t* edges;
    int64_t count;
    int64_t next;  // The first edge after the row that was last asked for.
    int64_t origin;

    RLE_HOST_DEVICE void move_to(int64_t row) {
      next = first_at_least(edges, next, count, origin + row + 1);
    }
    RLE_HOST_DEVICE bool inside() const { return next % 2 != 0; }
    RLE_HOST_DEVICE int64_t until() const {
      return next < count ? edges[next] - origin : kInt64Max;
    }
  };

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const Range rows = boxes.rows(mask, size);
    columns = columns.within(boxes.columns(mask, size));
    if (rows.empty() || columns.empty()) return;
    const Bilinear across(logits.width, size.width);
    const Bilinear down(logits.height, size.height);
    const MaskRuns runs = above[mask].from(across.source(columns.begin) * logits.height);
    Side left{runs.edges, 2 * runs.count, 0, 0};
    Side right = left;
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      const int64_t first = across.source(x);
      const int64_t second = across.second(first);
      left.origin = first * logits.height;
      right.origin = second * logits.height;
      left.move_to(0);
      right.move_to(0);
      const int64_t uniform_columns = min_of(left.until() / logits.height, logits.width - first);
      if (uniform_columns > 2 &&
          !(infinite && left.inside())) {  // These columns all lie on one side.
        const int64_t end = min_of(across.first_from(first + uniform_columns - 1), columns.end);
        if (left.inside()) add_rectangle(sink, size.height, {x, end}, rows);
        x = end - 1;
        continue;
      }
      const float weight = across.weight(x, first);
      const auto logit_in = [&](int64_t row) {
        const int64_t start = mask * logits.mask_stride + row * logits.row_stride;
        return mixed(load(start + first * logits.column_stride),
                     load(start + second * logits.column_stride), weight);
      };
      fill_column(left, right, down, logit_in, [&](Range foreground) {
        add_rectangle(sink, size.height, {x, x + 1}, foreground.within(rows));
      });
    }
  }

 private:
  RLE_HOST_DEVICE float load(int64_t index) const {
    if (dtype == Dtype::kFloat32) return reinterpret_cast<const float*>(logits.data)[index];
    return static_cast<float>(load_real(logits.data, index, dtype));
  }

  // Products of floats are exact as doubles, so fusing them changes nothing on any device.
  RLE_HOST_DEVICE static float mixed(float a, float b, float weight) {
    return static_cast<float>(double{a} * (1 - weight) + double{b} * weight);
  }

  // Calls add(rows) for the foreground of one output column, between source columns `left` and
  // `right`. logit_in(row) interpolates between those two columns.
  template <class LogitIn, class Add>
  RLE_HOST_DEVICE void fill_column(Side left, Side right, const Bilinear& down,
                                   const LogitIn& logit_in, const Add& add) const {
    const int64_t height = logits.height;
    int64_t y = 0;  // The first output row of the cell.
    for (int64_t row = 0; row < height;) {
      left.move_to(row);
      right.move_to(row);
      const int64_t until = min_of(min_of(left.until(), right.until()), height);
      const int64_t decided = until == height ? height : until - 1;
      if (left.inside() == right.inside() && decided > row && !(infinite && left.inside())) {
        const int64_t end = down.first_from(decided);
        if (left.inside()) add(Range{y, end});
        y = end;
        row = decided;
        continue;
      }
      const int64_t end = down.first_from(row + 1);
      if (y == end) {  // The output is smaller than the source, and may skip any number of rows.
        if (y == down.size()) return;
        row = max_of(row + 1, down.source(y));
        continue;
      }
      fill_cell(logit_in(row), logit_in(down.second(row)), row, {y, end}, down, add);
      y = end;
      ++row;
    }
  }

  // The logits between `top` and `bottom` cross the threshold at most once.
  template <class Add>
  RLE_HOST_DEVICE void fill_cell(float top, float bottom, int64_t row, Range outputs,
                                 const Bilinear& down, const Add& add) const {
    if (!(std::abs(top) <= FLT_MAX && std::abs(bottom) <= FLT_MAX)) {
      // With a logit that is not finite, every mix is the same, except where the bottom has no
      // weight.
      if (!(top + bottom > threshold)) return;
      const int64_t weighted = 1 + last_at_most(outputs.begin - 1, outputs.end, 0, [&](int64_t y) {
                                 return down.weight(y, row) > 0 ? 1 : 0;
                               });
      return add(Range{std::abs(bottom) <= FLT_MAX ? outputs.begin : weighted, outputs.end});
    }
    if (top > threshold && bottom > threshold) return add(outputs);
    if (!(top > threshold) && !(bottom > threshold)) return;
    const bool starts_inside = top > threshold;
    const int64_t turn = 1 + last_at_most(outputs.begin - 1, outputs.end, 0, [&](int64_t y) {
                           const float logit = mixed(top, bottom, down.weight(y, row));
                           return (logit > threshold) == starts_inside ? 0 : 1;
                         });
    add(starts_inside ? Range{outputs.begin, turn} : Range{turn, outputs.end});
  }
};

using Generator =
    std::variant<Combine, Crop, Flip, Resize<Sampling::kNearest>, Resize<Sampling::kNearestExact>,
                 Resize<Sampling::kNearestExactLarge>, Upsample>;

}  // namespace rle::coco
