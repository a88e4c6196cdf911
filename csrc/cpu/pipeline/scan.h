// Step 2: from each tile's count to its place in the output.
#pragma once

#include <cstdint>

#include "core/items.h"

namespace rle::cpu {

// Note [Stash]
// A tile with few marks is compacted while it is still in the cache: its values and positions
// take the place of its bits, and the input is never read again.
struct TileMarks {
  const char* kept;  // The tile's bits, or its stash.
  int64_t offset;    // The index of the tile's first entry.
  int64_t previous;  // The last earlier mark, or the place before the item, relative to the tile.
  int32_t count;
  int16_t last;  // The position of its last mark.
  bool stashed;
};

// Fills in `offset` and `previous`, and the offset of one more tile at the end. Returns the total.
inline int64_t scan_tiles(const Tiling& tiling, TileMarks* tiles) {
  int64_t offset = 0;
  for (int64_t item = 0; tiling.first_tile(item) < tiling.tiles; ++item) {
    int64_t previous = -1;
    const int64_t end = tiling.first_tile(item + 1);
    for (int64_t index = tiling.first_tile(item); index < end; ++index) {
      TileMarks& tile = tiles[index];
      tile.offset = offset;
      tile.previous = previous;
      offset += tile.count;
      previous = (tile.count > 0 ? tile.last : previous) - tiling.tile_size;
    }
  }
  tiles[tiling.tiles].offset = offset;
  return offset;
}

}  // namespace rle::cpu
