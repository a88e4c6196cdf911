#pragma once

#include "core/bits.h"
#include "core/coco/columns.h"
#include "core/runs/entries.h"

namespace rle::coco {

// Masks to paint into a map of labels, later ones on top.
struct LabelMap {
  MaskList masks;
  Size size;
  Column ids;    // The id of the background, and then the id of each mask. Each has up to 8 bytes.
  char* labels;  // Row-major, with the dtype of `ids`.
};

// A task has the painter fill `Painter::kRows` rows of one column of its `map`. The next task takes
// the next column.
template <class Painter>
struct ColumnTasks {
  Painter painter;

  int64_t count() const {
    return painter.map.size.width * ceil_div(painter.map.size.height, Painter::kRows);
  }

  RLE_HOST_DEVICE void operator()(int64_t task) const {
    const LabelMap& map = painter.map;
    const int64_t band = task / map.size.width;
    const int64_t x = task - band * map.size.width;
    const Range rows{band * Painter::kRows, min_of((band + 1) * Painter::kRows, map.size.height)};
    with_width(width_of(map.ids.dtype), [&]<class T>() {
      if constexpr (sizeof(T) <= 8) painter.paint(reinterpret_cast<T*>(map.labels) + x, x, rows);
    });
  }
};

}  // namespace rle::coco
