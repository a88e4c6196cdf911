#include "core/coco/rings.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rle::coco {
namespace {

struct Corner {
  double x;
  double y;

  Corner operator-(Corner other) const { return {x - other.x, y - other.y}; }
  double dot(Corner other) const { return x * other.x + y * other.y; }
};

Corner corner_at(const Outlines& outlines, int64_t point) {
  return {static_cast<double>(outlines.numbers[2 * point]),
          static_cast<double>(outlines.numbers[2 * point + 1])};
}

Range points_of_ring(const Outlines& outlines, int64_t ring) {
  return {ring == 0 ? 0 : outlines.ends[ring - 1] / 2, outlines.ends[ring] / 2};
}

void copy_point(const Outlines& from, int64_t point, Outlines& to) {
  to.numbers.push_back(from.numbers[2 * point]);
  to.numbers.push_back(from.numbers[2 * point + 1]);
}

double squared_distance(Corner a, Corner b) { return (a - b).dot(a - b); }

double squared_distance_to_side(Corner point, Corner from, Corner to) {
  const Corner side = to - from;
  const Corner offset = point - from;
  const double along = offset.dot(side);
  if (along <= 0) return squared_distance(point, from);
  if (along >= side.dot(side)) return squared_distance(point, to);
  const double across = offset.x * side.y - offset.y * side.x;
  return across * across / side.dot(side);
}

// Chooses the points that one ring keeps. The index `points.end` stands for its first point again.
class RingSimplifier {
 public:
  RingSimplifier(const Outlines& outlines, Range points, std::vector<bool>& kept)
      : outlines_(outlines), points_(points), kept_(kept) {}

  void simplify(double tolerance) {
    // These points span the ring, so that it does not collapse to a line.
    const int64_t opposite = farthest(points_.begin, points_.end).point;
    for (const int64_t point : {points_.begin, opposite, farthest(points_.begin, opposite).point,
                                farthest(opposite, points_.end).point}) {
      kept_[point] = true;
    }
    for (int64_t from = points_.begin, to = from + 1; to <= points_.end; ++to) {
      if (to == points_.end || kept_[to]) {
        refine(std::exchange(from, to), to, tolerance * tolerance, 0);
      }
    }
  }

 private:
  struct Farthest {
    int64_t point;
    double squared_distance;
  };

  Corner at(int64_t point) const {
    return corner_at(outlines_, point == points_.end ? points_.begin : point);
  }

  // Gives `from` if all points between the two lie on the side that links them.
  Farthest farthest(int64_t from, int64_t to) const {
    const Corner first = at(from);
    const Corner last = at(to);
    Farthest found{from, 0};
    for (int64_t point = from + 1; point < to; ++point) {
      const double distance = squared_distance_to_side(at(point), first, last);
      if (distance > found.squared_distance) found = {point, distance};
    }
    return found;
  }

  void refine(int64_t from, int64_t to, double squared_tolerance, int depth) {
    // A comb splits off one tooth at a time, which would take quadratic time. So from this depth
    // on, a stretch is halved.
    constexpr int kDeep = 32;
    const Farthest found = farthest(from, to);
    if (found.squared_distance <= squared_tolerance) return;
    const int64_t split = depth < kDeep ? found.point : std::midpoint(from, to);
    kept_[split] = true;
    refine(from, split, squared_tolerance, depth + 1);
    refine(split, to, squared_tolerance, depth + 1);
  }

  const Outlines& outlines_;
  Range points_;
  std::vector<bool>& kept_;
};

int64_t nearest_point(const Outlines& outlines, Range points, int64_t target) {
  const Corner goal = corner_at(outlines, target);
  int64_t nearest = points.begin;
  for (int64_t point = points.begin; point < points.end; ++point) {
    if (squared_distance(corner_at(outlines, point), goal) <
        squared_distance(corner_at(outlines, nearest), goal)) {
      nearest = point;
    }
  }
  return nearest;
}

// Two points of two rings that lie close together. Taking turns finds them in linear time, where
// the very closest pair would take quadratic time.
std::pair<int64_t, int64_t> close_points(const Outlines& outlines, Range a, Range b) {
  std::pair points(a.begin, b.begin);
  for (int turn = 0; turn < 3; ++turn) {
    points.first = nearest_point(outlines, a, points.second);
    points.second = nearest_point(outlines, b, points.first);
  }
  return points;
}

}  // namespace

Outlines simplify_rings(const Outlines& outlines, double tolerance) {
  std::vector<bool> kept(outlines.numbers.size() / 2);
  for (const int64_t point : outlines.cut_ends) kept[point] = true;
  Outlines simple;
  for (int64_t ring = 0; ring < std::ssize(outlines.ends); ++ring) {
    const Range points = points_of_ring(outlines, ring);
    RingSimplifier(outlines, points, kept).simplify(tolerance);
    for (int64_t point = points.begin; point < points.end; ++point) {
      if (kept[point]) copy_point(outlines, point, simple);
    }
    simple.ends.push_back(std::ssize(simple.numbers));
  }
  return simple;
}

Outlines join_rings(const Outlines& outlines) {
  if (outlines.ends.size() < 2) return outlines;
  // A stop is a visit to a point. At first, stop i is the only visit to point i.
  struct Stop {
    int64_t point;
    int64_t next;
  };
  std::vector<Stop> stops;
  for (int64_t ring = 0; ring < std::ssize(outlines.ends); ++ring) {
    const auto [first, end] = points_of_ring(outlines, ring);
    for (int64_t point = first; point < end; ++point) {
      stops.push_back({point, point + 1 < end ? point + 1 : first});
    }
  }
  for (int64_t ring = 1; ring < std::ssize(outlines.ends); ++ring) {
    const auto [a, b] =
        close_points(outlines, points_of_ring(outlines, ring - 1), points_of_ring(outlines, ring));
    // Each of the two now leads to a second visit of the other, which goes on as the first did.
    stops.insert(stops.end(), {stops[a], stops[b]});
    stops[a].next = std::ssize(stops) - 1;
    stops[b].next = std::ssize(stops) - 2;
  }
  Outlines joined;
  for (int64_t count = 0, stop = 0; count < std::ssize(stops); ++count, stop = stops[stop].next) {
    copy_point(outlines, stops[stop].point, joined);
  }
  joined.ends.push_back(std::ssize(joined.numbers));
  return joined;
}

}  // namespace rle::coco
