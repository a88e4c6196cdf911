#include "core/coco/polygons.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/coco/generators.h"
#include "core/coco/merge.h"
#include "core/errors.h"

namespace rle::coco {
namespace {

constexpr int kScale = 5;
// A column's middle lies between this fine column and the next.
constexpr int kMiddle = 2;
// The most crossings that are sorted at once, unless one column has more.
constexpr int64_t kMostCrossings = 1 << 16;

// Truncates, and so rounds negative numbers up, as pycocotools does.
// NOLINTNEXTLINE(bugprone-incorrect-roundings)
int64_t rounded(double number) { return static_cast<int64_t>(number + 0.5); }

// The first pixel whose middle lies after a fine column or row.
int64_t pixel_after(int64_t fine) { return ceil_div(max_of<int64_t>(fine - kMiddle, 0), kScale); }

Range pixels_between(int64_t low, int64_t high, int64_t size) {
  return {pixel_after(low), min_of(pixel_after(high), size)};
}

void check_coordinates(std::span<const double> numbers) {
  for (const double number : numbers) {
    if (!(std::abs(number) <= kMaxCoordinate)) {
      refuse("coordinates must be from -4e8 to 4e8, but got ", number);
    }
  }
}

// Sorts the rows, and drops each pair of equal ones.
void cancel_pairs(std::vector<uint32_t>& rows) {
  std::ranges::sort(rows);
  size_t kept = 0;
  for (const uint32_t row : rows) {
    if (kept > 0 && rows[kept - 1] == row) {
      --kept;
    } else {
      rows[kept++] = row;
    }
  }
  rows.resize(kept);
}

}  // namespace

Rasterizer::Side::Side(Point from, Point to, Range crossed)
    : columns(crossed), shallow_(std::abs(to.x - from.x) >= std::abs(to.y - from.y)) {
  if (shallow_ ? from.x > to.x : from.y > to.y) std::swap(from, to);
  const auto dx = static_cast<double>(to.x - from.x);
  const auto dy = static_cast<double>(to.y - from.y);
  from_ = from;
  last_step_ = to.y - from.y - 1;
  slope_ = shallow_ ? dy / dx : dx / dy;
}

[[gnu::always_inline]] inline uint32_t Rasterizer::Side::row_in(int64_t column,
                                                                int64_t height) const {
  const auto row_after = [height](int64_t fine_row) {
    return static_cast<uint32_t>(min_of(pixel_after(fine_row), height));
  };
  const auto start = static_cast<double>(shallow_ ? from_.y : from_.x);
  // The coordinate along the shorter axis, after `steps` steps along the longer one.
  const auto after = [&](int64_t steps) {
    return rounded(start + slope_ * static_cast<double>(steps));
  };
  const int64_t fine = column * kScale + kMiddle;
  if (shallow_) return row_after(after(fine - from_.x + (slope_ < 0 ? 1 : 0)));

  // The last step before the side passes the middle. The guess is off by rounding at most.
  const auto before = [&](int64_t steps) { return (after(steps) <= fine) == (slope_ > 0); };
  const double guess = (static_cast<double>(fine) + 0.5 - start) / slope_;
  int64_t steps = clamped<int64_t>(static_cast<int64_t>(guess), 0, last_step_);
  while (steps > 0 && !before(steps)) --steps;
  while (steps < last_step_ && before(steps + 1)) ++steps;
  return row_after(from_.y + steps);
}

void Rasterizer::draw_ring(std::span<const double> ring, Size size, EdgeList& edges) {
  if (ring.size() % 2 != 0) {
    refuse("a ring must have an x and a y for each point, but has ", ring.size(), " numbers");
  }
  check_coordinates(ring);
  if (ring.size() < 6) return;
  const auto point_at = [ring](size_t index) {
    return Point{rounded(kScale * ring[index]), rounded(kScale * ring[index + 1])};
  };
  sides_.clear();
  Range all_columns{size.width, 0};
  int64_t crossings = 0;
  Point from = point_at(ring.size() - 2);
  for (size_t index = 0; index < ring.size(); index += 2) {
    const Point to = point_at(index);
    const Range columns = pixels_between(min_of(from.x, to.x), max_of(from.x, to.x), size.width);
    if (!columns.empty()) {
      sides_.emplace_back(from, to, columns);
      all_columns = {min_of(all_columns.begin, columns.begin),
                     max_of(all_columns.end, columns.end)};
      crossings += columns.end - columns.begin;
    }
    from = to;
  }
  if (all_columns.empty()) return;
  EdgeSink sink(edges);
  if (crossings <= kMostCrossings) return fill_columns(sides_, {}, all_columns, size.height, sink);
  draw_columns(sides_, {}, all_columns, size.height, sink);
}

// Halves the columns until their crossings are few. A side that stays in one row throughout becomes
// part of `level`, so long flat sides cost nothing for each column.
void Rasterizer::draw_columns(std::span<Side> sides, std::vector<uint32_t> level, Range columns,
                              int64_t height, EdgeSink& sink) {
  const int64_t width = columns.end - columns.begin;
  int64_t crossings = 0;
  size_t sloping = 0;
  for (Side& side : sides) {
    const Range crossed = side.columns.within(columns);
    if (crossed.empty()) continue;
    const uint32_t row = side.row_in(crossed.begin, height);
    if (crossed.end - crossed.begin == width && row == side.row_in(crossed.end - 1, height)) {
      level.push_back(row);
    } else {
      crossings += crossed.end - crossed.begin;
      std::swap(side, sides[sloping++]);
    }
  }
  sides = sides.first(sloping);
  cancel_pairs(level);

  if (sides.empty() && level.empty()) return;
  if (sides.empty() && level.size() == 2 && level[1] - level[0] == height) {
    sink.toggle(columns.begin * height);
    return sink.toggle(columns.end * height);
  }
  if (width == 1 || width + crossings + width * std::ssize(level) <= kMostCrossings) {
    return fill_columns(sides, level, columns, height, sink);
  }
  const int64_t middle = columns.begin + width / 2;
  draw_columns(sides, level, {columns.begin, middle}, height, sink);
  draw_columns(sides, std::move(level), {middle, columns.end}, height, sink);
}

void Rasterizer::fill_columns(std::span<const Side> sides, std::span<const uint32_t> level,
                              Range columns, int64_t height, EdgeSink& sink) {
  crossings_.clear();
  for (const Side side : sides) {
    const Range crossed = side.columns.within(columns);
    for (int64_t column = crossed.begin; column < crossed.end; ++column) {
      crossings_.push_back({static_cast<uint32_t>(column), side.row_in(column, height)});
    }
  }
  for (const uint32_t row : level) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      crossings_.push_back({static_cast<uint32_t>(column), row});
    }
  }

  // A counting sort by column, which leaves most columns with two rows to order.
  starts_.assign(columns.end - columns.begin, 0);
  for (const Crossing crossing : crossings_) ++starts_[crossing.column - columns.begin];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), int64_t{0});
  sorted_.resize(crossings_.size());
  for (const Crossing crossing : crossings_) {
    sorted_[starts_[crossing.column - columns.begin]++] = crossing.row;
  }
  uint32_t* rows = sorted_.data();
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    uint32_t* const end = sorted_.data() + starts_[column - columns.begin];
    const int64_t origin = column * height;
    if (end - rows == 2) {
      sink.toggle(origin + min_of(rows[0], rows[1]));
      sink.toggle(origin + max_of(rows[0], rows[1]));
    } else {
      std::sort(rows, end);
      for (; rows < end; ++rows) sink.toggle(origin + *rows);
    }
    rows = end;
  }
}

// Draws the same pixels as the ring of the box's corners, whose upright sides cross no column.
void draw_box(std::span<const double, 4> box, Size size, EdgeList& edges) {
  const double corners[] = {box[0], box[1], box[0] + box[2], box[1] + box[3]};
  check_coordinates(corners);
  const auto between = [&](int axis, int64_t limit) {
    const int64_t first = rounded(kScale * corners[axis]);
    const int64_t second = rounded(kScale * corners[axis + 2]);
    return pixels_between(min_of(first, second), max_of(first, second), limit);
  };
  EdgeSink sink(edges);
  add_rectangle(sink, size.height, between(0, size.width), between(1, size.height));
}

// Rings are joined as soon as they are drawn, so that many overlapping rings take no more memory
// than a few.
void Rasterizer::draw_rings(std::span<const double> numbers, std::span<const int64_t> ends,
                            Size size, EdgeList& edges) {
  const auto draw = [&](const auto& self, size_t first, size_t last, EdgeList& out) -> void {
    if (last - first == 1) {
      const int64_t begin = first > 0 ? ends[first - 1] : 0;
      return draw_ring(numbers.subspan(begin, ends[first] - begin), size, out);
    }
    EdgeList front;
    EdgeList back;
    self(self, first, (first + last) / 2, front);
    self(self, (first + last) / 2, last, back);
    combine_masks(front.only_mask(), back.only_mask(), Logic::kOr, kMaxPixels + 1, out);
  };
  if (!ends.empty()) draw(draw, 0, ends.size(), edges);
}

}  // namespace rle::coco
