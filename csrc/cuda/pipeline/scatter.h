// Step 4: each tile's values and steps, written side by side at its offset.
#pragma once

#include "core/runs/kernels.h"
#include "cuda/pipeline/compact.h"
#include "cuda/pipeline/records.h"
#include "cuda/pipeline/scan.h"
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
template <class T, bool kPacked, bool kBools = false>
struct ScatterKernel {
  using Memory = TileMemory<T, kPacked>;
  using Shared = Positions<kChunkSize>;
  static constexpr int kResidentThreads =
      tuning::resident_threads(kPacked, !kPacked && sizeof(T) >= 8 ? 80 : 40);
  static constexpr int kLoads = greater<int>(tuning::kScatterLoads / (sizeof(T) > 8 ? 2 : 1), 1);

  WarpTiling tiling;
  Tensors source;
  int bias;  // See span_bias.
  Records records;
  const RunningMarks* running;
  Padding<T> padding;

  RLE_DEVICE void operator()(Shared& positions, int task) const {
    const EncodeOutput& output = padding.output;
    const auto tiles = static_cast<int>(tiling.tiles);
    if (task >= tiles) return finish(task - tiles);
    // The tiles that were masked last may still be in the cache.
    const int index = tiles - 1 - task;
    const RunningMarks before = marks_before(running, index);
    const auto count = static_cast<int>(running[index].count - before.count);
    if (count == 0 || before.count >= output.capacity) return;

    const WarpTile tile = tiling[index];
    // A mark in an earlier item counts as the place just before this one.
    const int64_t previous =
        greater(before.last - int64_t{index} * tiling.tile_size, -tile.begin - 1);
    const Marked marked{records.of(tiling, tile, count), Memory(source, tile), tile.size,
                        static_cast<int>(lesser<int64_t>(output.capacity - before.count, count)),
                        previous};
    T* values = static_cast<T*>(output.values) + before.count;
    if (output.wide) {
      scatter<1>(positions, marked, values, static_cast<int64_t*>(output.steps) + before.count);
    } else {
      scatter<kLoads>(positions, marked, values,
                      static_cast<int32_t*>(output.steps) + before.count);
    }
  }

  struct Marked {
    Record record;
    Memory elements;
    int size;
    int count;         // Of the marks that fit the output.
    int64_t previous;  // The position of the mark before the first.
  };

  // See Note [Bools] in core/bits.h.
  RLE_DEVICE static T value_of(T element) {
    if constexpr (kBools) return as_bools(element);
    return element;
  }

  template <int kInFlight, class Step>
  RLE_DEVICE void scatter(Shared& positions, const Marked& marked, T* values, Step* steps) const {
    if (marked.record.sparse) {
      scatter_listed(marked, hold_global(values), hold_global(steps));
    } else {
      scatter_bits<kInFlight>(positions, marked, values, steps);
    }
  }

  template <class Step>
  RLE_DEVICE void scatter_listed(const Marked& marked, T* values, Step* steps) const {
    const uint16_t* positions = marked.record.positions();
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < marked.count; slot += kWarpThreads) {
      const int position = positions[slot];
      const auto previous =
          slot > 0 ? Step{positions[slot - 1]} : static_cast<Step>(marked.previous);
      values[slot] = value_of(records.value_width > 0 ? marked.record.template values<T>()[slot]
                                                      : marked.elements[position]);
      steps[slot] = position - bias - previous;
    }
  }

  template <int kInFlight, class Step>
  RLE_DEVICE void scatter_bits(Shared& positions, const Marked& marked, T* values,
                               Step* steps) const {
    const auto word_at = [&](int first) {
      return first < marked.size ? marked.record.words()[static_cast<uint32_t>(first) / kWordBits]
                                 : 0;
    };
    auto previous = static_cast<Step>(marked.previous);
    int first = lane_index() * kWordBits;
    uint32_t later = word_at(first);
    RLE_NO_UNROLL
    for (int left = marked.count; left > 0; first += kChunkSize) {
      const uint32_t word = later;
      later = word_at(first + kChunkSize);
      const int count = lesser(positions.list_warp(word, first), left);
      if (count == 0) continue;
      write_entries<kInFlight>(positions, count, previous, marked.elements, values, steps);
      previous = positions.at(count - 1);
      sync_warp();
      values += count;
      steps += count;
      left -= count;
    }
  }

  template <int kInFlight, class Step>
  RLE_DEVICE void write_entries(Shared& positions, int count, Step previous, const Memory& elements,
                                T* values, Step* steps) const {
    // Lanes start at a multiple of 32 entries, so that their stores fill whole sectors.
    const auto skipped =
        static_cast<int>(reinterpret_cast<uintptr_t>(steps) / sizeof(Step) % kWarpThreads);
    RLE_NO_UNROLL
    for (int first = lane_index() - skipped; first < count; first += kInFlight * kWarpThreads) {
      const auto exists = [&](int load) {
        return load == 0 ? first >= 0 : load * kWarpThreads < count - first;
      };
      const auto own = positions.column(first);
      const auto earlier = positions.column(first - 1);
      int places[kInFlight];
      Step before[kInFlight];
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        places[load] = exists(load) ? own[load] : 0;
        before[load] = exists(load) && (load > 0 || first > 0) ? earlier[load] : previous;
      }
      T loaded[kInFlight];
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load)
        loaded[load] = exists(load) ? elements[places[load]] : T{};
      T* own_values = hold_global(values + first);
      Step* own_steps = hold_global(steps + first);
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        if (!exists(load)) continue;
        own_steps[load * kWarpThreads] = places[load] - bias - before[load];
        own_values[load * kWarpThreads] = value_of(loaded[load]);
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
