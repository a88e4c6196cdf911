// Finds the topmost mask of each pixel, in a time that does not depend on how much masks overlap.
//
// The lowest level of the tree has a node for each pixel, and each level above has one for eight of
// the level below. A run leaves its mask's number, counted from 1, in the few nodes that together
// cover it. A pixel then belongs to the greatest number among its own node and those above.
#pragma once

#include "core/coco/paint.h"

namespace rle::coco {

struct MaskTree {
  static constexpr uint32_t kFanOut = 8;

  uint32_t* nodes;  // Level by level. They must be zeroed first.
  uint32_t pixels;  // Not 0.

  static int64_t node_count(uint32_t pixels) {
    int64_t count = pixels;
    for (uint32_t size = pixels; size > 1; count += size) size = parents_of(size);
    return count;
  }

  // Calls visit(node) for the nodes that cover a run.
  template <class Visit>
  RLE_HOST_DEVICE void cover(uint32_t begin, uint32_t end, const Visit& visit) const {
    end = min_of(end, pixels);
    uint32_t* level = nodes;
    RLE_ROLLED
    for (uint32_t size = pixels; begin < end; level += size, size = parents_of(size)) {
      RLE_ROLLED
      while (begin < end && begin % kFanOut != 0) visit(level + begin++);
      RLE_ROLLED
      while (begin < end && end % kFanOut != 0) visit(level + --end);
      begin /= kFanOut;
      end /= kFanOut;
    }
  }

  // The greatest number above the nodes of the lowest level that share this parent.
  RLE_HOST_DEVICE uint32_t inherited(uint32_t parent) const {
    uint32_t number = 0;
    const uint32_t* level = nodes;
    RLE_ROLLED
    for (uint32_t size = pixels; size > 1; size = parents_of(size), parent /= kFanOut) {
      level += size;
      number = max_of(number, level[parent]);
    }
    return number;
  }

 private:
  RLE_HOST_DEVICE static uint32_t parents_of(uint32_t size) { return (size - 1) / kFanOut + 1; }
};

// A painter for ColumnTasks, which reads the top mask of each pixel from the tree.
struct PaintFromTree {
  static constexpr int64_t kRows = 2 * MaskTree::kFanOut;

  MaskTree tree;
  LabelMap map;

  template <class T>
  RLE_HOST_DEVICE void paint(T* column, int64_t x, Range rows) const {
    auto pixel = static_cast<uint32_t>(x * map.size.height + rows.begin);
    uint32_t above = 0;
    RLE_ROLLED
    for (int64_t y = rows.begin; y < rows.end; ++y, ++pixel) {
      if (y == rows.begin || pixel % MaskTree::kFanOut == 0) {
        above = tree.inherited(pixel / MaskTree::kFanOut);
      }
      column[y * map.size.width] = map.ids.at<T>(max_of(above, tree.nodes[pixel]));
    }
  }
};

}  // namespace rle::coco
