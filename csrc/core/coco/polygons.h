// Draws polygons pixel for pixel as pycocotools does.
//
// That walks each side on a grid five times as fine, and notes the row at which it crosses the
// middle of each column. A ring's foreground lies between its crossings, by the even-odd rule. Here
// each crossing is computed directly, so the parts of a side outside the mask cost nothing.
#pragma once

#include <span>
#include <vector>

#include "core/coco/columns.h"
#include "core/coco/edge_list.h"

namespace rle::coco {

// On the fine grid, larger ones would overflow pycocotools' integers.
inline constexpr double kMaxCoordinate = 4e8;

// x, y, width and height. It adds a mask to the list.
void draw_box(std::span<const double, 4> box, Size size, EdgeList& edges);

// Keeps its memory from one shape to the next. Each call adds a mask to the list, and refuses bad
// numbers.
class Rasterizer {
 public:
  // x and y in turn. A ring of under three points is empty.
  void draw_ring(std::span<const double> ring, Size size, EdgeList& edges);

  // The union of rings that lie end to end. Each ends before one of `ends`.
  void draw_rings(std::span<const double> numbers, std::span<const int64_t> ends, Size size,
                  EdgeList& edges);

 private:
  struct Point {
    int64_t x;
    int64_t y;
  };
  struct Crossing {
    uint32_t column;
    uint32_t row;
  };

  void cross(Point from, Point to, Size size);

  std::vector<Point> points_;
  std::vector<Crossing> crossings_;
  std::vector<int64_t> starts_;
  std::vector<uint32_t> sorted_;
  EdgeList rings_;
  std::vector<int64_t> ring_offsets_;
};

}  // namespace rle::coco
