// Draws polygons pixel for pixel as pycocotools does.
//
// Pycocotools walks each side on a grid five times as fine, and notes the row at which the side
// crosses the middle of each column. A ring's foreground lies between its crossings, by the
// even-odd rule. Here each crossing is computed directly, so the parts of a side outside the mask
// cost nothing. A ring with many crossings is drawn a few columns at a time, so they are never all
// held at once.
#pragma once

#include <span>
#include <vector>

#include "core/coco/columns.h"
#include "core/coco/edge_list.h"

namespace rle::coco {

// On the fine grid, larger coordinates would overflow pycocotools' integers.
inline constexpr double kMaxCoordinate = 4e8;

// Adds a mask to the list. `box` is x, y, width and height.
void draw_box(std::span<const double, 4> box, Size size, EdgeList& edges);

// Keeps its memory from one shape to the next. Each call adds a mask to the list, and refuses bad
// numbers.
class Rasterizer {
 public:
  // `ring` holds x and y in turn. A ring of under three points is empty.
  void draw_ring(std::span<const double> ring, Size size, EdgeList& edges);

  // Draws the union of rings that lie end to end in `numbers`. `ends` has the end of each ring.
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

  // The line between two points of the fine grid.
  class Side {
   public:
    Side(Point from, Point to, Range crossed);

    // The first row below the side, in one of its columns. That row only rises or only falls from
    // left to right.
    uint32_t row_in(int64_t column, int64_t height) const;

    Range columns;

   private:
    bool shallow_;
    Point from_;
    int64_t last_step_;
    double slope_;
  };

  // `level` has the rows of further crossings, which all of `columns` share. draw_columns reorders
  // the sides.
  void draw_columns(std::span<Side> sides, std::vector<uint32_t> level, Range columns,
                    int64_t height, EdgeSink& sink);
  void fill_columns(std::span<const Side> sides, std::span<const uint32_t> level, Range columns,
                    int64_t height, EdgeSink& sink);

  std::vector<Side> sides_;
  std::vector<Crossing> crossings_;
  std::vector<int64_t> starts_;
  std::vector<uint32_t> sorted_;
};

}  // namespace rle::coco
