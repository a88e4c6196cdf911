// Walks the runs of a mask column by column. See Note [Edges] in core/coco/edges.h.
#pragma once

#include "core/coco/edges.h"

namespace rle::coco {

struct Size {
  int64_t height;
  int64_t width;
};

// The size of each mask of a batch.
struct Sizes {
  const Size* each;  // Null if all masks share one size.
  Size common;

  RLE_HOST_DEVICE Size operator[](int64_t mask) const {
    return each != nullptr ? each[mask] : common;
  }
};

// Rows or columns.
struct Range {
  int64_t begin;
  int64_t end;

  RLE_HOST_DEVICE bool empty() const { return begin >= end; }
  RLE_HOST_DEVICE Range within(Range other) const {
    return {max_of(begin, other.begin), min_of(end, other.end)};
  }
  RLE_HOST_DEVICE Range shifted(int64_t by) const { return {begin + by, end + by}; }
};

// One column that has foreground, or neighbouring ones that are all foreground.
struct Columns {
  Range range;
  MaskRuns runs;  // The first may begin in an earlier column, and the last end in a later one.
  int64_t origin;
  int64_t height;

  RLE_HOST_DEVICE Range rows(int64_t run) const {
    return Range{runs.begin(run) - origin, runs.end(run) - origin}.within({0, height});
  }
};

// The column of a pixel. Trying the column `likely` first often spares a division.
RLE_HOST_DEVICE int64_t column_of(int64_t pixel, int64_t height, int64_t likely) {
  if (static_cast<uint64_t>(pixel - likely * height) < static_cast<uint64_t>(height)) return likely;
  return static_cast<uint32_t>(pixel) / static_cast<uint32_t>(height);
}

// Calls visit(Columns) for the columns in `range` that have foreground, from left to right.
template <class Visit>
RLE_HOST_DEVICE void for_each_column(MaskRuns runs, Size size, Range range, const Visit& visit) {
  const int64_t height = size.height;
  range = range.within({0, height > 0 ? size.width : 0});
  if (range.empty()) return;
  runs = runs.from(range.begin * height);
  for (int64_t run = 0, x = range.begin; run < runs.count;) {
    x = column_of(max_of<int64_t>(runs.begin(run), x * height), height, x);
    if (x >= range.end) return;
    const int64_t origin = x * height;
    int64_t next = x + 1;
    int64_t end = run + 1;
    if (const int64_t last = runs.end(run);
        last >= origin + 2 * height && runs.begin(run) <= origin) {
      next = min_of(column_of(last, height, x), range.end);
    }
    while (end < runs.count && runs.begin(end) < origin + height) ++end;
    visit(Columns{{x, next}, runs.slice(run, end), origin, height});
    run = runs.end(end - 1) > next * height ? end - 1 : end;
    x = next;
  }
}

// Like for_each_column, from right to left.
template <class Visit>
RLE_HOST_DEVICE void for_each_column_backward(MaskRuns runs, Size size, Range range,
                                              const Visit& visit) {
  const int64_t height = size.height;
  range = range.within({0, height > 0 ? size.width : 0});
  if (range.empty() || runs.count == 0 || runs.begin(0) >= range.end * height) return;
  int64_t run = last_at_most(0, runs.count, range.end * height - 1,
                             [&](int64_t index) { return runs.begin(index); });
  for (int64_t x = range.end - 1; run >= 0 && x >= range.begin;) {
    x = column_of(clamped<int64_t>(runs.end(run), 1, (x + 1) * height) - 1, height, x);
    if (x < range.begin) return;
    const int64_t origin = x * height;
    int64_t left = x;
    int64_t first = run;
    if (const int64_t begin = runs.begin(run);
        begin <= origin - height && runs.end(run) >= origin + height) {
      left = max_of(ceil_div(begin, height), range.begin);
    }
    while (first > 0 && runs.end(first - 1) > origin) --first;
    visit(Columns{{left, x + 1}, runs.slice(first, run + 1), origin, height});
    run = runs.begin(first) < left * height ? first : first - 1;
    x = left - 1;
  }
}

// Calls visit(columns, rows) for each rectangle of foreground, in order.
template <class Visit>
RLE_HOST_DEVICE void for_each_piece(MaskRuns runs, Size size, Range range, const Visit& visit) {
  for_each_column(runs, size, range, [&](const Columns& column) {
    for (int64_t run = 0; run < column.runs.count; ++run) visit(column.range, column.rows(run));
  });
}

}  // namespace rle::coco
