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

// Truncates, and so rounds negative numbers up, as pycocotools does.
// NOLINTNEXTLINE(bugprone-incorrect-roundings)
int64_t rounded(double number) { return static_cast<int64_t>(number + 0.5); }

// The first pixel whose middle lies after a fine column or row.
int64_t pixel_after(int64_t fine) { return ceil_div(greater<int64_t>(fine - kMiddle, 0), kScale); }

Range pixels_between(int64_t low, int64_t high, int64_t size) {
  return {pixel_after(low), lesser(pixel_after(high), size)};
}

void check_coordinates(std::span<const double> numbers) {
  for (const double number : numbers) {
    if (!(std::abs(number) <= kMaxCoordinate)) {
      refuse("coordinates must be from -4e8 to 4e8, but got ", number);
    }
  }
}

}  // namespace

void Rasterizer::cross(Point from, Point to, Size size) {
  const Range columns = pixels_between(lesser(from.x, to.x), greater(from.x, to.x), size.width);
  if (columns.empty()) return;
  const auto note = [&](int64_t column, int64_t fine_row) {
    const int64_t row = pixel_after(fine_row);
    crossings_.push_back(
        {static_cast<uint32_t>(column), static_cast<uint32_t>(lesser(row, size.height))});
  };
  const bool shallow = std::abs(to.x - from.x) >= std::abs(to.y - from.y);
  if (shallow ? from.x > to.x : from.y > to.y) std::swap(from, to);
  const auto dx = static_cast<double>(to.x - from.x);
  const auto dy = static_cast<double>(to.y - from.y);
  const double slope = shallow ? dy / dx : dx / dy;
  const auto start = static_cast<double>(shallow ? from.y : from.x);
  // The other coordinate, after so many steps along the longer one.
  const auto after = [&](int64_t steps) {
    return rounded(start + slope * static_cast<double>(steps));
  };

  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const int64_t fine = column * kScale + kMiddle;
    if (shallow) {
      note(column, after(fine - from.x + (slope < 0 ? 1 : 0)));
      continue;
    }
    // The last step before the side passes the middle. The guess is off by rounding at most.
    const auto before = [&](int64_t steps) { return (after(steps) <= fine) == (slope > 0); };
    const int64_t last = to.y - from.y - 1;
    const double guess = (static_cast<double>(fine) + 0.5 - start) / slope;
    int64_t steps = clamped<int64_t>(static_cast<int64_t>(guess), 0, last);
    while (steps > 0 && !before(steps)) --steps;
    while (steps < last && before(steps + 1)) ++steps;
    note(column, from.y + steps);
  }
}

void Rasterizer::draw_ring(std::span<const double> ring, Size size, EdgeList& edges) {
  if (ring.size() % 2 != 0) {
    refuse("a ring must have an x and a y for each point, but has ", ring.size(), " numbers");
  }
  check_coordinates(ring);
  if (ring.size() < 6) return;
  points_.clear();
  for (size_t index = 0; index < ring.size(); index += 2) {
    points_.push_back({rounded(kScale * ring[index]), rounded(kScale * ring[index + 1])});
  }
  const auto [leftmost, rightmost] = std::ranges::minmax(points_, {}, &Point::x);
  const Range columns = pixels_between(leftmost.x, rightmost.x, size.width);
  if (columns.empty()) return;
  crossings_.clear();
  Point previous = points_.back();
  for (const Point point : points_) cross(std::exchange(previous, point), point, size);

  // A counting sort by column, which leaves most columns with two rows to order.
  starts_.assign(columns.end - columns.begin, 0);
  for (const Crossing crossing : crossings_) ++starts_[crossing.column - columns.begin];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), int64_t{0});
  sorted_.resize(crossings_.size());
  for (const Crossing crossing : crossings_) {
    sorted_[starts_[crossing.column - columns.begin]++] = crossing.row;
  }
  EdgeSink sink(edges);
  uint32_t* rows = sorted_.data();
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    uint32_t* const end = sorted_.data() + starts_[column - columns.begin];
    const int64_t origin = column * size.height;
    if (end - rows == 2) {
      sink.toggle(origin + lesser(rows[0], rows[1]));
      sink.toggle(origin + greater(rows[0], rows[1]));
    } else {
      std::sort(rows, end);
      for (; rows < end; ++rows) sink.toggle(origin + *rows);
    }
    rows = end;
  }
}

// As the ring of its corners, whose upright sides cross nothing.
void draw_box(std::span<const double, 4> box, Size size, EdgeList& edges) {
  const double corners[] = {box[0], box[1], box[0] + box[2], box[1] + box[3]};
  check_coordinates(corners);
  const auto between = [&](int axis, int64_t limit) {
    const int64_t first = rounded(kScale * corners[axis]);
    const int64_t second = rounded(kScale * corners[axis + 2]);
    return pixels_between(lesser(first, second), greater(first, second), limit);
  };
  EdgeSink sink(edges);
  add_rectangle(sink, size.height, between(0, size.width), between(1, size.height));
}

void Rasterizer::draw_rings(std::span<const double> numbers, std::span<const int64_t> ends,
                            Size size, EdgeList& edges) {
  if (ends.size() <= 1) return draw_ring(numbers, size, edges);
  rings_.clear();
  ring_offsets_.assign(1, 0);
  int64_t begin = 0;
  for (const int64_t end : ends) {
    draw_ring(numbers.subspan(begin, end - begin), size, rings_);
    ring_offsets_.push_back(rings_.size());
    begin = end;
  }
  merge({rings_.data(), rings_.size(), ring_offsets_.data(), std::ssize(ends)}, false, edges);
}

}  // namespace rle::coco
