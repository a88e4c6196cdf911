// A call works on items: one tensor, the slices of a tensor along dim 0, or a list of tensors.
// Items are cut into tiles, and no tile crosses an item.
#pragma once

#include <cstdint>
#include <vector>

#include "core/layout.h"

namespace rle {

// How many elements each item has.
struct Items {
  int64_t count = 1;
  int64_t elements = 0;             // In all items together.
  int64_t common_size = 0;          // The size of every item, unless there is a table.
  const int64_t* starts = nullptr;  // For a list: count + 1 running totals.
  // Set for ragged items, whose `starts` and `ends` are in device memory. Each such item starts at
  // a multiple of `common_size`, and only encoding takes them. See Note [Ragged items] in
  // core/runs/ragged.h.
  const int64_t* ends = nullptr;
  bool padded = false;  // Value runs may stop short of an item's end.

  static Items uniform(int64_t count, int64_t size) { return {count, count * size, size, nullptr}; }

  RLE_HOST_DEVICE int64_t start(int64_t item) const {
    return starts != nullptr ? starts[item] : item * common_size;
  }
  RLE_HOST_DEVICE int64_t size(int64_t item) const {
    return (ends != nullptr ? ends[item] : start(item + 1)) - start(item);
  }

  // The item that holds an element.
  RLE_HOST_DEVICE int64_t holding(int64_t element) const {
    if (starts == nullptr) return element / common_size;
    return last_at_most(0, count, element, [this](int64_t item) { return starts[item]; });
  }
};

// One item's memory: its element i is element origin + i of the layout.
struct ItemView {
  char* data;
  const Layout* layout;
  int64_t origin;
};

// The memory of all items of one argument.
struct Operand {
  struct Listed {
    char* data;
    int64_t layout;  // An index into `layouts`.
  };

  char* data = nullptr;          // The data of the only tensor, unless there is a list.
  const Listed* list = nullptr;  // One for each item.
  const Layout* layouts = nullptr;
  int64_t layout_count = 0;
  Layout layout;
  bool bools = false;  // See Note [Bools] in core/bits.h.

  RLE_HOST_DEVICE ItemView view(const Items& items, int64_t item) const {
    if (list == nullptr) return {data, &layout, items.start(item)};
    return {list[item].data, layouts + list[item].layout, 0};
  }
};

struct Tile {
  int64_t item;
  int64_t begin;  // Within the item.
  int size;
  bool ends_item;
};

struct Tiling {
  Items items;
  int tile_size = 0;
  int64_t tiles = 0;
  int64_t tiles_per_item = 0;            // Unused if there is a table.
  const int64_t* first_tiles = nullptr;  // For a list: items.count + 1 running totals.

  RLE_HOST_DEVICE int64_t first_tile(int64_t item) const {
    return first_tiles != nullptr ? first_tiles[item] : item * tiles_per_item;
  }

  RLE_HOST_DEVICE Tile tile(int64_t index) const {
    int64_t item = 0;
    if (first_tiles != nullptr) {
      item = last_at_most(0, items.count, index, [this](int64_t i) { return first_tiles[i]; });
    } else if (items.count > 1) {
      item = index / tiles_per_item;
    }
    return tile_in(item, index);
  }

  // Like `tile`, for a caller that knows the tile's item.
  RLE_HOST_DEVICE Tile tile_in(int64_t item, int64_t index) const {
    const int64_t begin = (index - first_tile(item)) * tile_size;
    const int64_t left = items.size(item) - begin;
    return {item, begin, static_cast<int>(min_of<int64_t>(left, tile_size)), left <= tile_size};
  }

  // Where a tile's bits begin in a mask of `word_bits`-bit words. Each item starts a new word.
  RLE_HOST_DEVICE int64_t first_word(const Tile& tile, int word_bits) const {
    return items.start(tile.item) / word_bits + tile.item + tile.begin / word_bits;
  }
  int64_t words(int word_bits) const { return items.elements / word_bits + items.count; }
};

// Tiles items that have no table.
inline Tiling uniform_tiling(const Items& items, int tile_size) {
  const int64_t per_item = items.common_size / tile_size + (items.common_size % tile_size != 0);
  return {items, tile_size, per_item * items.count, per_item, nullptr};
}

// `table` holds first_tiles, and must outlive the result.
inline Tiling make_tiling(const Items& items, int tile_size, std::vector<int64_t>& table) {
  if (items.starts == nullptr) return uniform_tiling(items, tile_size);
  table.assign(1, 0);
  for (int64_t item = 0; item < items.count; ++item) {
    table.push_back(table.back() + ceil_div(items.size(item), tile_size));
  }
  return {items, tile_size, table.back(), 0, table.data()};
}

}  // namespace rle
