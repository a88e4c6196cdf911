// Warps masks by an affine map, and takes the nearest pixel. See Note [Generators].
//
// The outline of a mask consists of the borders between its foreground and background pixels. The
// map takes each border to a slanted line, and an output column has an edge wherever its middle
// crosses one. Two borders that share a corner agree exactly on where that corner goes. So each
// column crosses the outline an even number of times, whatever the rounding.
#pragma once

#include "core/coco/generators.h"

namespace rle::coco {

// The map of one mask.
class Warp {
 public:
  // `matrix` has two rows of three numbers, and takes a source point (x, y, 1) to the output.
  RLE_HOST_DEVICE Warp(const double* matrix, Size from, Size to)
      : from_(from), height_(static_cast<double>(to.height)) {
    const double xx = matrix[0];
    const double xy = matrix[1];
    // Output centres move to whole numbers. A centre that falls on a border takes the pixel after
    // it, because the source is nudged by much more than any error of rounding.
    constexpr double kNudge = 0x1p-20;
    const double x0 = matrix[2] - 0.5 - kNudge * (xx + xy);
    yx_ = matrix[3];
    yy_ = matrix[4];
    y0_ = matrix[5] - 0.5 - kNudge * (yx_ + yy_);

    const double reach = std::abs(xx) * static_cast<double>(from.width) +
                         std::abs(xy) * static_cast<double>(from.height) + std::abs(x0) +
                         static_cast<double>(to.width);
    usable_ = reach < 0x1p61;
    const auto reach_bits = static_cast<int>(same_bits<uint64_t>(reach) >> 52 & 0x7FF) - 1022;
    shift_ = clamped(61 - reach_bits, 0, 40);
    one_ = static_cast<double>(int64_t{1} << shift_);
    xx_ = xx * one_;
    xy_ = xy * one_;
    x0_ = usable_ ? static_cast<int64_t>(x0 * one_) : 0;
    along_row_ = yx_ / xx_;
    along_column_ = yy_ / xy_;
    const bool mirrors = xx * yy_ < xy * yx_;
    leftward_ = (xy > 0) != mirrors;
    upward_ = (xx < 0) != mirrors;
  }

  // Calls visit(column, row) wherever one of the output's `columns` crosses the outline. The row is
  // the first after the crossing. The rows of each column come in order, except for rounding.
  template <class Visit>
  RLE_HOST_DEVICE void trace(MaskRuns runs, Range columns, const Visit& visit) const {
    if (!usable_) return;
    Columns before{};    // The source column that was visited last.
    int64_t border = 0;  // Where the walk left it.
    const auto step = [&](Columns column) {
      if (column.runs.count > 4) column.runs = runs_near(column, columns);
      const int64_t entry = leftward_ ? column.range.end : column.range.begin;
      if (entry != border) {
        cross_sides(border, before, Columns{}, columns, visit);
        before = Columns{};
      }
      cross_sides(entry, before, column, columns, visit);
      cross_ends(column, columns, visit);
      before = column;
      border = leftward_ ? column.range.begin : column.range.end;
    };
    const Range sources = reaching(columns, xx_, from_.width, xy_, {0, from_.height});
    if (leftward_) {
      for_each_column_backward(runs, from_, sources, step);
    } else {
      for_each_column(runs, from_, sources, step);
    }
    cross_sides(border, before, Columns{}, columns, visit);
  }

 private:
  // A term of an output x, in fixed point. A lone product cannot be fused, so it is the same
  // wherever it is computed.
  RLE_HOST_DEVICE static int64_t term(double factor, int64_t place) {
    return static_cast<int64_t>(factor * static_cast<double>(place));
  }

  RLE_HOST_DEVICE int64_t row_of(const Columns& column, int64_t edge) const {
    return clamped<int64_t>(column.runs.edges[edge] - column.origin, 0, from_.height);
  }

  // The source pixels along one axis that may reach the output's `columns`, given the `others`
  // along the other axis. Each factor says how far a step along its axis moves the output x.
  RLE_HOST_DEVICE Range reaching(Range columns, double factor, int64_t size, double other_factor,
                                 Range others) const {
    if (factor == 0) return {0, size};
    constexpr double kSlack = 0x1p-10;
    const int64_t a = x0_ + term(other_factor, others.begin);
    const int64_t b = x0_ + term(other_factor, others.end);
    const auto solved = [&](int64_t column, double slack, int64_t rest) {
      const double place =
          ((static_cast<double>(column) + slack) * one_ - static_cast<double>(rest)) / factor;
      return static_cast<int64_t>(clamped(place, 0.0, static_cast<double>(size)));
    };
    const int64_t first = solved(columns.begin, -kSlack, max_of(a, b));
    const int64_t last = solved(columns.end - 1, kSlack, min_of(a, b));
    return {min_of(first, last), min_of(max_of(first, last) + 1, size)};
  }

  // Dropping the other runs changes the outline only where none of the `columns` passes.
  RLE_HOST_DEVICE MaskRuns runs_near(const Columns& column, Range columns) const {
    const Range rows = reaching(columns, xy_, from_.height, xx_, column.range);
    const MaskRuns rest = column.runs.from(column.origin + rows.begin);
    const int64_t end = first_at_least(rest.edges, 0, 2 * rest.count, column.origin + rows.end);
    return rest.slice(0, (end + 1) / 2);
  }

  // Crosses a border whose ends have the output x `a` and `b`. It lies on the line of this slope
  // through the output point (x, y).
  template <class Visit>
  RLE_HOST_DEVICE void cross(int64_t a, int64_t b, int64_t x, double y, double slope, Range columns,
                             const Visit& visit) const {
    const int64_t first = ((min_of(a, b) - 1) >> shift_) + 1;
    const int64_t end = min_of(((max_of(a, b) - 1) >> shift_) + 1, columns.end);
    RLE_ROLLED
    for (int64_t column = max_of(first, columns.begin); column < end; ++column) {
      const double row = y + 1 + static_cast<double>((column << shift_) - x) * slope;
      visit(column, row >= 1 ? static_cast<int64_t>(min_of(row, height_)) : 0);
    }
  }

  // The borders at the top and bottom of a column's runs.
  template <class Visit>
  RLE_HOST_DEVICE void cross_ends(const Columns& column, Range columns, const Visit& visit) const {
    const int64_t left = term(xx_, column.range.begin);
    const int64_t right = term(xx_, column.range.end);
    const int64_t edges = 2 * column.runs.count;
    RLE_ROLLED
    for (int64_t edge = 0; edge < edges; ++edge) {
      const int64_t row = row_of(column, upward_ ? edges - 1 - edge : edge);
      const int64_t x = x0_ + term(xy_, row);
      cross(x + left, x + right, x, y0_ + yy_ * static_cast<double>(row), along_row_, columns,
            visit);
    }
  }

  // The borders between two columns that touch at `border`, which lie where those differ.
  template <class Visit>
  RLE_HOST_DEVICE void cross_sides(int64_t border, const Columns& a, const Columns& b,
                                   Range columns, const Visit& visit) const {
    const int64_t x = x0_ + term(xx_, border);
    const double y = y0_ + yx_ * static_cast<double>(border);
    int64_t i = 0;
    int64_t j = 0;
    const auto next_row = [&] {
      const int64_t in_a = i < 2 * a.runs.count ? row_of(a, i) : kInt64Max;
      const int64_t in_b = j < 2 * b.runs.count ? row_of(b, j) : kInt64Max;
      i += in_a <= in_b ? 1 : 0;
      j += in_a <= in_b ? 0 : 1;
      return min_of(in_a, in_b);
    };
    RLE_ROLLED
    for (int64_t left = a.runs.count + b.runs.count; left > 0; --left) {
      const int64_t top = next_row();
      const int64_t bottom = next_row();
      cross(x + term(xy_, top), x + term(xy_, bottom), x, y, along_column_, columns, visit);
    }
  }

  Size from_;
  double height_;  // Of the output.
  bool usable_;    // False for a matrix that is not finite, or far too large.
  // How a point moves through the source as it moves down an output column.
  bool leftward_;
  bool upward_;
  // The output's x is in fixed point, with `shift_` bits after the point.
  int shift_;
  double one_;
  double xx_;
  double xy_;
  int64_t x0_;
  double yx_;
  double yy_;
  double y0_;
  // The slopes in the output of the source's rows and columns.
  double along_row_;
  double along_column_;
};

// Traces the outline once for each output column. That suits CUDA, which has a thread for each. The
// CPU traces it once for all columns, and sorts the crossings. See cpu/coco/crossings.h.
struct Affine {
  MaskList masks;
  Sizes sizes;
  const double* matrices;
  int64_t stride;  // 6, or 0 if all masks share one matrix.

  RLE_HOST_DEVICE Warp warp(int64_t mask, Size size) const {
    return {matrices + mask * stride, sizes[mask], size};
  }

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const Warp map = warp(mask, size);
    int64_t edge = 0;
    RLE_ROLLED
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      map.trace(masks[mask], {x, x + 1}, [&](int64_t column, int64_t row) {
        edge = max_of(edge, column * size.height + row);
        sink.toggle(edge);
      });
    }
  }
};

}  // namespace rle::coco
