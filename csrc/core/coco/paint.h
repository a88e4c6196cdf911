// Paints masks into a map of labels. See Note [Maps] in core/maps.h.
#pragma once

#include "core/coco/columns.h"
#include "core/runs/entries.h"

namespace rle::maps {

// A task paints all masks, in order, within one rectangle.
struct PaintLabels {
  coco::MaskList masks;
  coco::Size size;
  coco::Size tile;
  Column ids;          // The id of the background, and then the id of each mask.
  char* labels;        // Has the dtype of `ids`.
  int64_t row_stride;  // In elements.
  int64_t column_stride;

  RLE_HOST_DEVICE int64_t per_band() const { return ceil_div(size.width, tile.width); }
  int64_t bytes_per_task() const {
    return tile.height * tile.width * 4 + masks.edge_count * 16 / per_band();
  }
  int64_t tasks() const { return per_band() * ceil_div(size.height, tile.height); }

  RLE_HOST_DEVICE void operator()(int64_t task) const {
    const int64_t x = task % per_band() * tile.width;
    const int64_t y = task / per_band() * tile.height;
    const coco::Range columns{x, min_of(x + tile.width, size.width)};
    const coco::Range rows{y, min_of(y + tile.height, size.height)};
    const int width = width_of(ids.dtype);
    if (width == 1) paint<uint8_t>(columns, rows);
    if (width == 2) paint<uint16_t>(columns, rows);
    if (width == 4) paint<uint32_t>(columns, rows);
    if (width == 8) paint<uint64_t>(columns, rows);
  }

  template <class T>
  RLE_HOST_DEVICE void paint(coco::Range columns, coco::Range rows) const {
    fill(ids.at<T>(0), columns, rows);
    RLE_ROLLED
    for (int64_t mask = 0; mask < masks.count; ++mask) {
      coco::for_each_piece(masks[mask], size, columns, [&](coco::Range across, coco::Range down) {
        fill(ids.at<T>(mask + 1), across, down.within(rows));
      });
    }
  }

  template <class T>
  RLE_HOST_DEVICE void fill(T id, coco::Range columns, coco::Range rows) const {
    const int64_t stride = row_stride;
    RLE_ROLLED
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      T* column = reinterpret_cast<T*>(labels) + x * column_stride;
      for (int64_t y = rows.begin; stride == 1 && y < rows.end; ++y) column[y] = id;  // Vectorized.
      for (int64_t y = rows.begin; stride != 1 && y < rows.end; ++y) column[y * stride] = id;
    }
  }
};

}  // namespace rle::maps
