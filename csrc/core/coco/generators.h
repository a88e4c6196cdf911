// Note [Generators]
// A generator makes new masks without their pixels. Given a mask and a range of its columns, it
// gives a sink the edges of that part in order: as runs, or one by one. Two edges at one pixel
// cancel. Each generator is written once. The CPU runs it on whole masks, and CUDA on narrow
// strips. If another thread writes to the source edges meanwhile, the CPU raises an error. CUDA
// would have to wait in order to raise one, so it only ensures that the new masks are valid.
#pragma once

#include "core/coco/axis.h"
#include "core/numbers.h"

namespace rle::coco {

// Adds a rectangle that lies after everything in the sink. A rectangle that is wider than one
// column must be the only foreground in its columns.
template <class Sink>
RLE_HOST_DEVICE void add_rectangle(Sink& sink, int64_t height, Range columns, Range rows) {
  if (rows.empty() || columns.empty()) return;
  if (rows.end - rows.begin == height)
    return sink.add(columns.begin * height, columns.end * height);
  for (int64_t x = columns.begin; x < columns.end; ++x) {
    sink.add(x * height + rows.begin, x * height + rows.end);
  }
}

// Saved programs hold these numbers. Bit `2 * b + a` is the result where the masks are `a` and `b`.
enum class Logic : uint8_t {
  kNot = 0b0101,
  kMinus = 0b0010,
  kXor = 0b0110,
  kAnd = 0b1000,
  kOr = 0b1110
};

// The first index from `first` on whose edge is at least `wanted`, or `end`. It is usually near.
RLE_HOST_DEVICE int64_t first_at_least(const uint32_t* edges, int64_t first, int64_t end,
                                       int64_t wanted) {
  for (int64_t step = 1; first < end && edges[first] < wanted; step *= 2) {
    if (end - first <= step || edges[first + step] >= wanted) {
      return 1 + last_at_most(first, min_of(first + step, end), wanted - 1,
                              [edges](int64_t index) { return edges[index]; });
    }
    first += step;
  }
  return first;
}

// Edges in `pixels` of two masks that are combined pixel by pixel. A pixel is in a mask if an odd
// number of its edges lie at or before it.
template <class Sink>
RLE_HOST_DEVICE void combine(MaskRuns a, MaskRuns b, Logic logic, Range pixels, Sink& sink) {
  const auto result = [logic](int64_t in_a, int64_t in_b) {
    return static_cast<uint32_t>(logic) >> (2 * (in_b & 1) + (in_a & 1)) & 1;
  };
  const auto passed = [](MaskRuns runs, int64_t pixel) {
    const MaskRuns rest = runs.from(pixel);
    return 2 * (runs.count - rest.count) + (rest.count > 0 && rest.begin(0) <= pixel ? 1 : 0);
  };
  int64_t i = passed(a, pixels.begin);
  int64_t j = passed(b, pixels.begin);
  const int64_t a_end = passed(a, pixels.end - 1);
  const int64_t b_end = passed(b, pixels.end - 1);
  uint32_t inside = result(i, j);
  if (inside != 0) sink.toggle(pixels.begin);
  // A stretch of one mask's edges, between two of the other's, is kept or dropped as a whole.
  const auto take_a = [&](int64_t end) {
    if (result(0, j) != result(1, j)) sink.copy(a.edges + i, end - i);
    i = end;
  };
  const auto take_b = [&](int64_t end) {
    if (result(i, 0) != result(i, 1)) sink.copy(b.edges + j, end - j);
    j = end;
  };
  constexpr int kStretch = 16;
  while (i < a_end && j < b_end) {
    if (a_end - i > kStretch && a.edges[i + kStretch] < b.edges[j]) {
      take_a(first_at_least(a.edges, i + kStretch, a_end, b.edges[j]));
    } else if (b_end - j > kStretch && b.edges[j + kStretch] < a.edges[i]) {
      take_b(first_at_least(b.edges, j + kStretch, b_end, a.edges[i]));
    }
    inside = result(i, j);
    // Where the masks interleave, a branch would be mispredicted at every other edge.
    for (int64_t left = min_of<int64_t>(min_of(a_end - i, b_end - j), 2 * kStretch); left > 0;
         --left) {
      const uint32_t a_edge = a.edges[i];
      const uint32_t b_edge = b.edges[j];
      i += a_edge <= b_edge ? 1 : 0;
      j += b_edge <= a_edge ? 1 : 0;
      const uint32_t now = result(i, j);
      sink.append_if(now != inside, min_of(a_edge, b_edge));
      inside = now;
    }
  }
  take_a(max_of(i, a_end));
  take_b(max_of(j, b_end));
  inside = result(i, j);
  if (inside != 0) sink.toggle(pixels.end);
}

// Which mask of a list an output takes. An empty list gives an empty mask.
struct Picked {
  MaskList masks;
  int64_t first;
  int64_t step;
  const int64_t* table = nullptr;  // If given, `first` and `step` pick one of its entries.

  RLE_HOST_DEVICE MaskRuns operator[](int64_t mask) const {
    const int64_t index = table != nullptr ? table[first + mask * step] : first + mask * step;
    return masks.count > 0 ? masks[clamped<int64_t>(index, 0, masks.count - 1)] : MaskRuns{};
  }
};

struct Combine {
  Picked a;
  Picked b;
  Logic logic;

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const MaskRuns other = logic == Logic::kNot ? MaskRuns{} : b[mask];
    combine(a[mask], other, logic, {columns.begin * size.height, columns.end * size.height}, sink);
  }
};

// The part of each output that may have foreground.
struct Boxes {
  const double* corners;  // x1, y1, x2, y2 of each mask. Null for no limit.

  // The pixels from the first corner on and before the second. A NaN leaves none.
  RLE_HOST_DEVICE Range range(int64_t mask, int axis, int64_t size) const {
    if (corners == nullptr) return {0, size};
    const double low = corners[4 * mask + axis];
    const double high = corners[4 * mask + axis + 2];
    const auto rounded = [size](double place) {
      return static_cast<int64_t>(std::ceil(clamped<double>(place, 0, static_cast<double>(size))));
    };
    return low < high ? Range{rounded(low), rounded(high)} : Range{0, 0};
  }
  RLE_HOST_DEVICE Range columns(int64_t mask, Size size) const {
    return range(mask, 0, size.width);
  }
  RLE_HOST_DEVICE Range rows(int64_t mask, Size size) const { return range(mask, 1, size.height); }
};

// The output's first pixel is at `top` and `left` of the source, outside which is background.
struct Crop {
  static constexpr int64_t kFar = int64_t{1} << 33;  // Outside every mask.

  MaskList masks;
  Sizes sizes;
  const int64_t* corners;  // The top and left of each mask, or null to use `top` and `left`.
  int64_t top;
  int64_t left;
  Boxes boxes;

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const int64_t y = clamped(corners != nullptr ? corners[2 * mask] : top, -kFar, kFar);
    const int64_t x = clamped(corners != nullptr ? corners[2 * mask + 1] : left, -kFar, kFar);
    const Range kept_rows = boxes.rows(mask, size);
    if (kept_rows.within(Range{0, sizes[mask].height}.shifted(-y)).empty()) return;
    for_each_piece(masks[mask], sizes[mask], columns.within(boxes.columns(mask, size)).shifted(x),
                   [&](Range across, Range rows) {
                     add_rectangle(sink, size.height, across.shifted(-x),
                                   rows.shifted(-y).within(kept_rows));
                   });
  }
};

struct Flip {
  MaskList masks;
  bool horizontal;

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const auto mirrored = [](Range range, int64_t extent) {
      return Range{extent - range.end, extent - range.begin};
    };
    if (horizontal) {
      for_each_column_backward(
          masks[mask], size, mirrored(columns, size.width), [&](const Columns& column) {
            for (int64_t run = 0; run < column.runs.count; ++run) {
              add_rectangle(sink, size.height, mirrored(column.range, size.width),
                            column.rows(run));
            }
          });
      return;
    }
    for_each_column(masks[mask], size, columns, [&](const Columns& column) {
      for (int64_t run = column.runs.count - 1; run >= 0; --run) {
        add_rectangle(sink, size.height, column.range, mirrored(column.rows(run), size.height));
      }
    });
  }
};

template <Sampling kSampling>
struct Resize {
  MaskList masks;
  Sizes sizes;

  template <class Sink>
  RLE_HOST_DEVICE void operator()(int64_t mask, Size size, Range columns, Sink& sink) const {
    const Size from = sizes[mask];
    if (from.height == 0 || from.width == 0) return;
    const Axis<kSampling> down(from.height, size.height);
    const Axis<kSampling> across(from.width, size.width);
    int64_t last_source = -1;  // Where the previous columns ended, in the source and in the output.
    int64_t last_output = 0;
    for_each_column(masks[mask], from, across.sources(columns), [&](const Columns& column) {
      const int64_t begin =
          column.range.begin == last_source ? last_output : across.first_from(column.range.begin);
      last_source = column.range.end;
      last_output = across.first_from(last_source);
      const Range outputs = Range{begin, last_output}.within(columns);
      if (column.runs.count == 1 && !outputs.empty()) {
        return add_rectangle(sink, size.height, outputs, down.outputs(column.rows(0)));
      }
      for (int64_t x = outputs.begin; x < outputs.end; ++x) {
        const int64_t filled = add_column(column, down, x, size.height, sink);
        if (filled == size.height)
          add_rectangle(sink, size.height, {x + 1, outputs.end}, {0, filled});
        if (filled == size.height || filled == 0) return;
      }
    });
  }

 private:
  // Returns how many pixels of output column `x` are foreground.
  template <class Sink>
  RLE_HOST_DEVICE static int64_t add_column(const Columns& column, const Axis<kSampling>& down,
                                            int64_t x, int64_t height, Sink& sink) {
    int64_t filled = 0;
    for (int64_t run = 0; run < column.runs.count; ++run) {
      const Range rows = down.outputs(column.rows(run));
      if (rows.begin == height) break;
      if (rows.empty()) {
        // No output row takes this run. Any number of further runs may end before the source of the
        // next output row, so a search skips them.
        const int64_t next = column.origin + down.source(rows.begin);
        run =
            first_at_least(column.runs.edges, 2 * run + 2, 2 * column.runs.count, next + 1) / 2 - 1;
        continue;
      }
      sink.add(x * height + rows.begin, x * height + rows.end);
      filled += rows.end - rows.begin;
    }
    return filled;
  }
};

}  // namespace rle::coco
