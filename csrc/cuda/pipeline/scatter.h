// Step 4: a tile's values and steps, written side by side. Runs and blobs differ only in the sink
// that takes the steps, which provides:
//   Step              the integer type in which steps are computed
//   from(entry)       the sink for the entries from there on
//   set(entry, step)
//   place()           the address of its first step, counted in steps, for aligning stores
#pragma once

#include "cuda/pipeline/compact.h"
#include "cuda/pipeline/records.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

// Ways to turn the element at a position into the value that is stored.
struct SameValues {
  template <class T>
  RLE_DEVICE T operator()(int /*position*/, T element) const {
    return element;
  }
};

// See Note [Bools] in core/bits.h.
struct BoolValues {
  RLE_DEVICE uint8_t operator()(int /*position*/, uint8_t element) const {
    return as_bools(element);
  }
};

template <class T, class Memory, class Values>
struct TileScatter {
  static constexpr int kLoads = max_of<int>(tuning::kScatterLoads / (sizeof(T) > 8 ? 2 : 1), 1);

  Record record;
  Memory elements;
  int size;
  int marks;         // How many to write, from the first on.
  int64_t previous;  // The position of the mark before the first.
  int bias;          // See span_bias.
  Values value_of{};

  // Needs the whole warp.
  template <int kInFlight = kLoads, class Sink>
  RLE_DEVICE void run(Positions<kChunkSize>& positions, T* values, Sink steps) const {
    if (record.sparse) {
      scatter_listed(hold_global(values), steps.from(0));
    } else {
      scatter_bits<kInFlight>(positions, values, steps);
    }
  }

  template <class Sink>
  RLE_DEVICE void scatter_listed(T* values, Sink steps) const {
    using Step = typename Sink::Step;
    const uint16_t* positions = record.positions();
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < marks; slot += kWarpThreads) {
      const int position = positions[slot];
      const auto before = slot > 0 ? Step{positions[slot - 1]} : static_cast<Step>(previous);
      values[slot] = value_of(
          position, record.value_bytes > 0 ? record.values<T>()[slot] : elements[position]);
      steps.set(slot, position - bias - before);
    }
  }

  template <int kInFlight, class Sink>
  RLE_DEVICE void scatter_bits(Positions<kChunkSize>& positions, T* values, Sink steps) const {
    const auto word_at = [&](int first) {
      return first < size ? record.words()[static_cast<uint32_t>(first) / kWordBits] : 0;
    };
    auto last = static_cast<typename Sink::Step>(previous);
    int first = lane_index() * kWordBits;
    uint32_t later = word_at(first);
    RLE_NO_UNROLL
    for (int left = marks; left > 0; first += kChunkSize) {
      const uint32_t word = later;
      later = word_at(first + kChunkSize);
      const int count = min_of(positions.list_warp(word, first), left);
      if (count == 0) continue;
      write_entries<kInFlight>(positions, count, last, values, steps);
      last = positions.at(count - 1);
      sync_warp();
      values += count;
      steps = steps.from(count);
      left -= count;
    }
  }

  template <int kInFlight, class Sink>
  RLE_DEVICE void write_entries(Positions<kChunkSize>& positions, int count,
                                typename Sink::Step last, T* values, Sink steps) const {
    // Lanes start at a multiple of 32 entries, so that their stores fill whole sectors.
    const auto skipped = static_cast<int>(steps.place() % kWarpThreads);
    RLE_NO_UNROLL
    for (int first = lane_index() - skipped; first < count; first += kInFlight * kWarpThreads) {
      const auto exists = [&](int load) {
        return load == 0 ? first >= 0 : load * kWarpThreads < count - first;
      };
      const auto current = positions.column(first);
      const auto earlier = positions.column(first - 1);
      int places[kInFlight];
      typename Sink::Step before[kInFlight];
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        places[load] = exists(load) ? current[load] : 0;
        before[load] = exists(load) && (load > 0 || first > 0) ? earlier[load] : last;
      }
      T loaded[kInFlight];
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        loaded[load] = exists(load) ? elements[places[load]] : T{};
      }
      T* lane_values = hold_global(values + first);
      const Sink lane_steps = steps.from(first);
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        if (!exists(load)) continue;
        lane_steps.set(load * kWarpThreads, places[load] - bias - before[load]);
        lane_values[load * kWarpThreads] = value_of(places[load], loaded[load]);
      }
    }
  }
};

}  // namespace rle::cuda
