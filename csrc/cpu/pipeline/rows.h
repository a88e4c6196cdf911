// A tile of a crop or a padded batch is read where it lies, row by row. Staging it first would cost
// as much as the mask step itself.
#pragma once

#include "core/items.h"
#include "cpu/prefetch.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

inline bool has_long_rows(const Layout& layout, int width) {
  return layout.rank > 1 && layout.strides[0] == 1 && layout.sizes[0] >= TileRows::kShortest &&
         layout.sizes[0] * width >= 512;
}

// Finds the rows of `size` elements of an item, from element `begin` on.
inline void list_rows(const ItemView& view, int width, int64_t begin, int size, TileRows& rows) {
  const Layout& layout = *view.layout;
  const int64_t length = layout.sizes[0];
  int64_t row = (view.origin + begin) / length;
  const int64_t column = view.origin + begin - row * length;
  rows.size = size;
  rows.length = static_cast<int>(min_of<int64_t>(length, TileRows::kLongest));
  rows.first_length = static_cast<int>(min_of<int64_t>(length - column, size));
  rows.count = 1 + (size - rows.first_length + rows.length - 1) / rows.length;
  const auto distance = static_cast<int>(prefetch_distance(kWordBits * width));
  const int row_bytes = rows.length * width;
  rows.rows_ahead = row_bytes > 2 * distance ? 0 : (distance + row_bytes - 1) / row_bytes;

  // Addresses are integers here, since the rows ahead may lie past the tensor.
  uintptr_t address = 0;
  int64_t left_in_plane = 0;
  for (int index = 0; index < rows.count + rows.rows_ahead; ++index, ++row, --left_in_plane) {
    address += layout.strides[1] * width;
    if (left_in_plane == 0) {
      address = reinterpret_cast<uintptr_t>(view.data) + layout.locate(row * length).offset * width;
      left_in_plane = layout.sizes[1] - row % layout.sizes[1];
    }
    rows.starts[index] = address;
  }
  rows.skipped_bytes = column * width;
}

}  // namespace rle::cpu
