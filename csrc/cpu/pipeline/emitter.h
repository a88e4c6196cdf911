// Runs compact and scatter on a tile. Runs and blobs differ only in the sink that takes its steps.
#pragma once

#include <array>
#include <cstring>

#include "core/runs/kernels.h"
#include "cpu/pipeline/rows.h"
#include "cpu/pipeline/scan.h"
#include "cpu/simd/tile_kernels.h"
#include "cpu/staging.h"

namespace rle::cpu {

// One thread's share of compact and scatter.
class Emitter {
 public:
  Emitter(const EncodeTask& task, StagedReader source) : task_(task), source_(source) {}

  // Copies the tile's first `count` marked values, and calls sink(positions) with where they were.
  template <class Sink>
  void emit(const Tile& tile, const TileMarks& marks, int count, char* values, const Sink& sink) {
    const uint16_t* positions = positions_;
    if (marks.stashed) {
      std::memcpy(values, marks.kept, int64_t{count} * task_.width);
      std::memcpy(positions_, marks.kept + int64_t{marks.count} * task_.width,
                  count * sizeof(uint16_t));
    } else if (marks.count == tile.size) {
      std::memcpy(values, read(tile), int64_t{count} * task_.width);
      positions = kEveryPosition.data();
    } else {
      const auto* bits = reinterpret_cast<const uint64_t*>(marks.kept);
      scatter(tile, {bits, marks.count, count, positions_, values});
    }
    if (task_.source->bools) normalize_bools(values, count);
    sink(positions);
  }

  // Reads the tile, and `next` more elements after it.
  const char* read(const Tile& tile, int next = 0) {
    return source_.read(task_.source->view(task_.items, tile.item), tile.begin, tile.size + next);
  }

 private:
  void scatter(const Tile& tile, const Packing& packing) {
    const ItemView view = task_.source->view(task_.items, tile.item);
    if (!has_long_rows(*view.layout, task_.width)) {
      return kernels_.scatter(read(tile), tile.size, task_.width, packing);
    }
    TileRows rows;
    list_rows(view, task_.width, tile.begin, tile.size, rows);
    kernels_.scatter(rows, task_.width, packing);
  }

  static constexpr std::array<uint16_t, kMaxTileSize> kEveryPosition = [] {
    std::array<uint16_t, kMaxTileSize> positions{};
    for (int index = 0; index < kMaxTileSize; ++index) {
      positions[index] = static_cast<uint16_t>(index);
    }
    return positions;
  }();

  const TileKernels& kernels_ = tile_kernels();
  const EncodeTask& task_;
  StagedReader source_;
  uint16_t positions_[kMaxTileSize + kPositionSlack];
};

}  // namespace rle::cpu
