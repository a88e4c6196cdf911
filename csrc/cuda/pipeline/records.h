// What the mask step leaves in scratch for the scatter step.
//
// Note [Records]
// A dense tile leaves its bits. A sparse tile is compacted at once, while it is in the cache, and
// leaves its marked values and then their 16-bit positions, so its input is read only once. The
// tile's count tells which form its record has. A record has 7 bytes for every 32 elements, which
// with the tables keeps scratch under a quarter of a byte per element.
#pragma once

#include "cuda/pipeline/predicates.h"
#include "cuda/staging.h"

namespace rle::cuda {

// A warp takes a tile, and works through it in chunks of one word for each lane.
inline constexpr int kChunkSize = kWarpThreads * kWordBits;

template <class T>
inline constexpr int kMaxTileSize =
    clamped<int>(tuning::kInputTileBytes / sizeof(T), kChunkSize, 16 * kChunkSize);

struct Record {
  char* data;
  bool sparse;
  int value_bytes;  // The bytes of all values together.

  RLE_DEVICE uint32_t* words() const { return reinterpret_cast<uint32_t*>(data); }
  template <class T>
  RLE_DEVICE T* values() const {
    return reinterpret_cast<T*>(data);
  }
  RLE_DEVICE uint16_t* positions() const {
    return reinterpret_cast<uint16_t*>(data) + (value_bytes + 1) / 2;
  }
};

struct Records {
  Vector* vectors;
  int value_width;  // 0 if a mask was tested, and so the values have not been read yet.

  RLE_HOST_DEVICE static constexpr uint64_t vectors_for(uint64_t elements) {
    return elements * 7 / (32 * sizeof(Vector));
  }

  // Each item has one vector more, for what its last tile loses to rounding.
  static Records allocate(Context& context, const Items& items, int value_width) {
    const auto count =
        static_cast<int64_t>(vectors_for(kChunkSize)) * (items.elements / kChunkSize + 1);
    return {scratch<Vector>(context, count + items.count), value_width};
  }

  RLE_DEVICE Record of(const Tiling& tiling, const WarpTile& tile, int count) const {
    const uint64_t first = vectors_for(tile.first) + tile.item;
    const auto room =
        static_cast<int>((vectors_for(tile.size) + (tile.ends_item ? 1 : 0)) * sizeof(Vector));
    const bool sparse =
        count * tuning::kSparseOneIn <= tiling.tile_size && count * (value_width + 2) < room;
    return {hold_global(reinterpret_cast<char*>(vectors + first)), sparse, count * value_width};
  }
};

}  // namespace rle::cuda
