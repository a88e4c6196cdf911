// Resizes logits bilinearly and thresholds them, as a generator. See Note [Generators].
//
// A cell lies between four neighbouring logits. If they are all on one side of the threshold, so is
// all of the cell. So the logits are first encoded as they are, and only the cells along that
// outline are interpolated.
//
// The exception is +infinity. Torch multiplies it by a weight of 0 like any other logit, and the
// NaN that this gives is background.
#pragma once

#include <bit>
#include <cfloat>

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

// The logits are stretched over the whole output, or if kPlaced over a rectangle for each mask.
template <bool kPlaced>
struct Upsample {
  Pixels logits;  // Has at least one row and one column.
  Dtype dtype;
  float threshold;
  MaskList above;  // Where the logits, as float32, are above the threshold.
  bool infinite;   // Whether any logit is +infinity. Inner cells are then interpolated as well.
  Boxes boxes;
  const double* places;  // If kPlaced, x1, y1, x2, y2 of each rectangle, in pixels of the output.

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
    RLE_HOST_DEVICE bool is_noisy_before(int64_t row) const {
      return next + 3 < count && edges[next + 3] - origin < row;
    }
  };

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const Range rows = boxes.rows(mask, size);
    columns = columns.within(boxes.columns(mask, size));
    if constexpr (kPlaced) {
      const double* place = places + 4 * mask;
      const double x1 = place[0];
      const double y1 = place[1];
      const double x2 = place[2];
      const double y2 = place[3];
      if (!PlacedAxis::can_place(x1, x2) || !PlacedAxis::can_place(y1, y2)) return;
      const PlacedAxis across(logits.width, size.width, x1, x2);
      const PlacedAxis down(logits.height, size.height, y1, y2);
      fill(mask, across, down, columns.within(across.covered()), rows.within(down.covered()), sink);
    } else {
      using Bilinear = Axis<Sampling::kBilinear>;
      fill(mask, Bilinear(logits.width, size.width), Bilinear(logits.height, size.height), columns,
           rows, sink);
    }
  }

 private:
  template <class Bilinear, class Sink>
  RLE_HOST_DEVICE void fill(int64_t mask, const Bilinear& across, const Bilinear& down,
                            Range columns, Range rows, Sink& sink) const {
    if (rows.empty() || columns.empty()) return;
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
        if (left.inside()) add_rectangle(sink, down.size(), {x, end}, rows);
        x = end - 1;
        continue;
      }
      const float weight = across.weight(x, first);
      const auto logit_in = [&](int64_t row) {
        const int64_t start = mask * logits.mask_stride + row * logits.row_stride;
        return mixed(load(start + first * logits.column_stride),
                     load(start + second * logits.column_stride), weight);
      };
      const auto add = [&](Range foreground) {
        foreground = foreground.within(rows).shifted(x * down.size());
        if (!foreground.empty()) sink.add(foreground.begin, foreground.end);
      };
      if (down.grows() && !infinite) {
        trace_column(left, right, down, logit_in, add);
      } else {
        fill_column(left, right, down, logit_in, add);
      }
    }
  }

#ifdef __CUDA_ARCH__
  // An array of logits would not stay in registers, so CUDA computes a logit again to use it again.
  static constexpr bool kKeepsLogits = false;
  RLE_HOST_DEVICE static int lowest_set_bit(uint32_t word) {
    return __ffs(static_cast<int>(word)) - 1;
  }
#else
  static constexpr bool kKeepsLogits = true;
  RLE_HOST_DEVICE static int lowest_set_bit(uint32_t word) { return std::countr_zero(word); }
#endif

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
  template <class Bilinear, class LogitIn, class Add>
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

  // Does what fill_column does, but spends time only on the cells that cross the threshold. It
  // cannot skip rows as fill_column does if the output is smaller, and it cannot take +infinity.
  template <class Bilinear, class LogitIn, class Add>
  RLE_HOST_DEVICE void trace_column(Side left, Side right, const Bilinear& down,
                                    const LogitIn& logit_in, const Add& add) const {
    constexpr int64_t kBlock = 32;
    const int64_t last = logits.height - 1;
    bool inside = left.inside() == right.inside() ? left.inside() : logit_in(0) > threshold;
    int64_t y = 0;  // Where the output last crossed the threshold.
    for (int64_t row = 0; row < last;) {
      left.move_to(row);
      right.move_to(row);
      const int64_t until = min_of(min_of(left.until(), right.until()), logits.height);
      if (left.inside() == inside && right.inside() == inside) row = max_of(row, until - 1);
      const int64_t wanted =
          left.is_noisy_before(row + kBlock) ? kBlock : clamped<int64_t>(until - row, 1, kBlock);
      const int64_t cells = min_of(wanted, last - row);
      // A block of cells is tested without branches, which noise would mispredict.
      [[maybe_unused]] float kept[kBlock + 1];
      if constexpr (kKeepsLogits) kept[0] = logit_in(row);
      const auto again = [&](int64_t cell) {
        if constexpr (kKeepsLogits) {
          return kept[cell];
        } else {
          return logit_in(row + cell);
        }
      };
      uint64_t sides = 0;
      RLE_ROLLED
      for (int64_t cell = cells; cell > 0; --cell) {
        const float logit = logit_in(row + cell);
        if constexpr (kKeepsLogits) kept[cell] = logit;
        sides = 2 * sides + (logit > threshold ? 1 : 0);
      }
      const uint64_t changes = sides ^ (2 * sides + (inside ? 1 : 0));
      RLE_ROLLED
      for (auto bits = static_cast<uint32_t>(changes & ((uint64_t{1} << cells) - 1)); bits != 0;
           bits &= bits - 1) {
        const int64_t cell = lowest_set_bit(bits);
        const int64_t turn =
            max_of(y, find_turn(again(cell), again(cell + 1), row + cell, inside, down));
        if (inside) add(Range{y, turn});
        y = turn;
        inside = !inside;
      }
      row += cells;
    }
    if (inside) add(Range{y, down.size()});
  }

  // The first output row after the logits of a cell cross the threshold. It is solved for, unless
  // it is so near to a row that torch's rounding decides.
  template <class Bilinear>
  RLE_HOST_DEVICE int64_t find_turn(float top, float bottom, int64_t row, bool starts_inside,
                                    const Bilinear& down) const {
    const float fraction = (threshold - top) / (bottom - top);
    const double place = down.output_at(static_cast<double>(row) + fraction);
    const auto size = static_cast<double>(down.size());
    if (fraction > 0 && fraction < 1 && place > 0 && place < size) [[likely]] {
      const auto before = static_cast<int64_t>(place);
      const double from_middle = std::abs(place - static_cast<double>(before) - 0.5);
      if (from_middle < 0.5 - size * 0x1p-20) [[likely]]
        return before + 1;
    }
    const Range outputs{down.first_from(row), down.first_from(row + 1)};
    int64_t turn = starts_inside ? outputs.begin : outputs.end;
    fill_cell(top, bottom, row, outputs, down,
              [&](Range foreground) { turn = starts_inside ? foreground.end : foreground.begin; });
    return turn;
  }

  // The logits between `top` and `bottom` cross the threshold at most once.
  template <class Bilinear, class Add>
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

}  // namespace rle::coco
