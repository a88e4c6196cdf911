// Step 4: each tile's values and steps, written side by side at its offset.
#pragma once

#include "core/run_kernels.h"
#include "cuda/compact.h"
#include "cuda/staging.h"

namespace rle::cuda {

RLE_DEVICE void write_step(const EncodeOutput& output, int64_t entry, int64_t step) {
  if (output.wide) {
    static_cast<int64_t*>(output.steps)[entry] = step;
  } else {
    static_cast<int32_t*>(output.steps)[entry] = static_cast<int32_t>(step);
  }
}

template <class T>
struct ScatterKernel {
  struct Shared {
    uint16_t positions[kTileSize];
  };

  Tiling tiling;
  Operand source;
  Coding coding;
  const uint32_t* bits;
  const RunningMarks* running;
  EncodeOutput output;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const RunningMarks before = marks_before(running, index);
    const int64_t end = lesser(running[index].count, output.capacity);
    if (end <= before.count) return;

    const Tile tile = tiling.tile(index);
    const bool has_word = thread_index() * kWordBits < tile.size;
    compact_tile(has_word ? bits[tiling.first_word(tile, kWordBits) + thread_index()] : 0,
                 shared.positions);

    // A mark in an earlier item counts as the place just before this one.
    const int64_t previous = greater(before.last - index * kTileSize, -tile.begin - 1);
    const TileView<T> elements(source, tiling.items, tile);
    const auto count = static_cast<int>(end - before.count);
    for (int slot = thread_index(); slot < count; slot += kBlockThreads) {
      const int position = shared.positions[slot];
      const int64_t distance = position - (slot > 0 ? shared.positions[slot - 1] : previous);
      static_cast<T*>(output.values)[before.count + slot] = elements[position];
      write_step(output, before.count + slot, distance - span_bias(coding));
    }
  }
};

template <class T>
struct PadKernel {
  const RunningMarks* running;
  int64_t tiles;
  EncodeOutput output;

  RLE_DEVICE void operator()(int64_t entry) const {
    const int64_t count = marks_before(running, tiles).count;
    if (entry == 0 && output.count != nullptr) *output.count = count;
    if (entry < count || entry >= output.capacity) return;
    static_cast<T*>(output.values)[entry] = T{};
    write_step(output, entry, 0);
  }
};

struct OffsetsKernel {
  Tiling tiling;
  const RunningMarks* running;
  int64_t* offsets;

  RLE_DEVICE void operator()(int64_t item) const {
    offsets[item] = marks_before(running, tiling.first_tile(item)).count;
  }
};

}  // namespace rle::cuda
