// Step 4: each tile's values and steps, written side by side at its offset.
#pragma once

#include "core/run_kernels.h"
#include "cuda/compact.h"
#include "cuda/records.h"
#include "cuda/scan.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

// Zeroes the room that the entries leave. Its warps stride from the count, which only the device
// knows.
template <class T>
struct Padding {
  EncodeOutput output;
  int64_t warps;

  static int64_t warps_for(int64_t entries) {
    const int64_t filling = on_all_multiprocessors(tuning::kResidentThreads / kWarpThreads);
    return clamped<int64_t>(entries / kChunkSize, 1, filling);
  }

  RLE_DEVICE void fill(int64_t count, int64_t warp) const {
    RLE_NO_UNROLL
    for (int64_t entry = count - count % kWarpThreads + warp * kWarpThreads + lane_index();
         entry < output.capacity; entry += warps * kWarpThreads) {
      if (entry < count) continue;
      static_cast<T*>(output.values)[entry] = T{};
      if (output.wide) {
        static_cast<int64_t*>(output.steps)[entry] = 0;
      } else {
        static_cast<int32_t*>(output.steps)[entry] = 0;
      }
    }
  }
};

// A warp takes a tile. The warps after the last tile write the padding, the count and the offsets.
template <class T, bool kPacked>
struct ScatterKernel {
  using Shared = Positions<kChunkSize>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked);
  static constexpr int kLoads = greater<int>(tuning::kScatterLoads / (sizeof(T) > 8 ? 2 : 1), 1);

  Tiling tiling;
  Tensors source;
  Coding coding;
  Records records;
  const RunningMarks* running;
  Padding<T> padding;

  RLE_DEVICE void operator()(Shared& positions, int64_t task) const {
    if (task >= tiling.tiles) return finish(task - tiling.tiles);
    // The tiles that were masked last may still be in the cache.
    const int64_t index = tiling.tiles - 1 - task;
    const RunningMarks before = marks_before(running, index);
    const auto count = static_cast<int>(running[index].count - before.count);
    const auto kept =
        static_cast<int>(clamped<int64_t>(padding.output.capacity - before.count, 0, count));
    if (kept == 0) return;

    const Tile tile = warp_tile(tiling, index);
    const Record record = records.of(tiling, tile, count);
    const TileMemory<T, kPacked> elements(source, tiling.items, tile);
    // A mark in an earlier item counts as the place just before this one.
    const int64_t previous = greater(before.last - index * tiling.tile_size, -tile.begin - 1);
    if (record.sparse) {
      const uint16_t* listed = record.positions();
      write_entries<1>(before.count, kept, previous, listed, [&](int slot, int position) {
        return records.value_width > 0 ? record.values<T>()[slot] : elements[position];
      });
    } else {
      scatter_bits(positions, record.words(), elements, tile.size, before.count, kept, previous);
    }
  }

  RLE_DEVICE void scatter_bits(Shared& positions, const uint32_t* words,
                               const TileMemory<T, kPacked>& elements, int size, int64_t entry,
                               int left, int64_t previous) const {
    const auto word_at = [&](int first) { return first < size ? words[first / kWordBits] : 0; };
    int first = lane_index() * kWordBits;
    uint32_t later = word_at(first);
    RLE_NO_UNROLL
    for (; left > 0; first += kChunkSize) {
      const uint32_t word = later;
      later = word_at(first + kChunkSize);
      const auto end = static_cast<int>(warp_inclusive_sum(count_bits(word)));
      const int count = lesser(shuffle(end, kWarpThreads - 1), left);
      if (count == 0) continue;
      positions.list(word, first, end);
      sync_warp();
      write_entries<kLoads>(entry, count, previous, positions,
                            [&](int /*slot*/, int position) { return elements[position]; });
      previous = positions[count - 1];
      sync_warp();
      entry += count;
      left -= count;
    }
  }

  // Writes `count` entries from `entry` on. The mark before the first is at `previous`.
  template <int kInFlight, class List, class ValueAt>
  RLE_DEVICE void write_entries(int64_t entry, int count, int64_t previous, const List& positions,
                                const ValueAt& value_at) const {
    const EncodeOutput& output = padding.output;
    const int bias = span_bias(coding);
    T* values = static_cast<T*>(output.values) + entry;
    // Lanes start at a multiple of 32 entries, so that their stores fill whole sectors.
    RLE_NO_UNROLL
    for (int first = lane_index() - static_cast<int>(entry & (kWarpThreads - 1)); first < count;
         first += kInFlight * kWarpThreads) {
      T loaded[kInFlight] = {};
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        const int slot = first + load * kWarpThreads;
        if (slot < 0 || slot >= count) continue;
        const int position = positions[slot];
        loaded[load] = value_at(slot, position);
        const int64_t step = position - bias - (slot > 0 ? positions[slot - 1] : previous);
        if (output.wide) {
          (static_cast<int64_t*>(output.steps) + entry)[slot] = step;
        } else {
          (static_cast<int32_t*>(output.steps) + entry)[slot] = static_cast<int32_t>(step);
        }
      }
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        const int slot = first + load * kWarpThreads;
        if (slot >= 0 && slot < count) values[slot] = loaded[load];
      }
    }
  }

  RLE_DEVICE void finish(int64_t warp) const {
    const EncodeOutput& output = padding.output;
    const int64_t count = marks_before(running, tiling.tiles).count;
    if (output.count != nullptr && warp == 0 && lane_index() == 0) *output.count = count;
    padding.fill(count, warp);
    if (output.offsets == nullptr) return;
    RLE_NO_UNROLL
    for (int64_t item = warp * kWarpThreads + lane_index(); item <= tiling.items.count;
         item += padding.warps * kWarpThreads) {
      output.offsets[item] = marks_before(running, tiling.first_tile(item)).count;
    }
  }
};

}  // namespace rle::cuda
