// Decoding: from the entries that meet a tile of the output to its elements. A warp's work grows
// with its own tile alone, so one huge run and many tiny ones both fill the device.
//
// Note [Changes]
// A tile starts as zeros in shared memory, and each entry writes one element of it. A sparse entry
// writes its value. A run writes, where it begins, the XOR of its value and the one before. A scan
// with XOR then carries each value through its run, several narrow elements to an instruction:
//   values [7, 0, 5], lengths [3, 2, 1]  ->  changes [7, 0, 0, 7, 0, 5]  ->  [7, 7, 7, 0, 0, 5]
#pragma once

#include "cuda/index.h"
#include "cuda/predicates.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

template <class T>
inline constexpr int kOutputTileSize = tuning::kOutputTileBytes / sizeof(T);

struct Xor {
  template <class T>
  RLE_HOST_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(a ^ b);
  }
};

// Scans a tile's changes, 32 vectors at a time. Each call needs the whole warp.
template <class T>
class ChangeScan {
 public:
  RLE_DEVICE Vector next(Vector changes) {
    const uint32_t* words = changes.words;
    Word before = carried_;
    if (ballot((words[0] | words[1] | words[2] | words[3]) != 0) != 0) {
      const Word own = scan_lanes(changes);
      const Word through = warp_inclusive_scan(own, Xor{});
      before = through ^ own ^ carried_;
      carried_ = carried_ ^ shuffle(through, kWarpThreads - 1);
    }
    const Vector earlier = repeated(before);
    RLE_UNROLL
    for (int word = 0; word < 4; ++word) changes.words[word] ^= earlier.words[word];
    return changes;
  }

 private:
  // A narrow element is repeated to fill a word.
  using Word = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

  // Scans within one vector, and returns its last element.
  RLE_DEVICE static Word scan_lanes(Vector& vector) {
    if constexpr (sizeof(T) < 4) {
      uint32_t last = 0;
      RLE_UNROLL
      for (uint32_t& word : vector.words) {
        if (sizeof(T) == 1) word ^= word << 8;
        word ^= word << 16 ^ last;
        last = pick_bytes(word, 0, sizeof(T) == 1 ? 0x3333 : 0x3232);
      }
      return last;
    } else {
      constexpr int kWords = sizeof(T) / 4;
      RLE_UNROLL
      for (int word = kWords; word < 4; ++word) vector.words[word] ^= vector.words[word - kWords];
      return get_lane<T>(vector, kLanes<T> - 1);
    }
  }

  Word carried_{};
};

// A tile of the output, in shared memory. Each call needs the whole warp.
template <class T>
struct StagedTile {
  static constexpr int kStride = kWarpThreads * kLanes<T>;

  alignas(Vector) T elements[kOutputTileSize<T>];

  // Entry `first + step` has the value value_of(first, step). What no entry reaches stays zero.
  template <Coding kCoding, class ValueOf>
  RLE_DEVICE void place(const IndexedEntries& index, const Tile& tile, const ValueOf& value_of) {
    RLE_UNROLL
    for (int start = 0; start < kOutputTileSize<T>; start += kStride) {
      store_vector(elements + start + lane_index() * kLanes<T>, Vector{});
    }
    sync_warp();
    T last{};
    const int reached =
        index.visit_elements(tile, [&](int64_t first, const LaneBorders& borders, int size) {
          const auto value_at = [&](int step) { return value_of(first, step); };
          if constexpr (kCoding == Coding::kRuns) {
            last = place_changes(borders, size, value_at, last);
          } else {
            place_values(borders, size, value_at);
          }
        });
    if (kCoding == Coding::kRuns && reached < tile.size && lane_index() == 0)
      elements[reached] = last;
    sync_warp();
  }

  // Calls take(first, vector) with each of this lane's vectors that begins before `size`.
  template <Coding kCoding, class Take>
  RLE_DEVICE void finish(int size, const Take& take) {
    ChangeScan<T> scan;
    RLE_NO_UNROLL
    for (int start = 0; start < size; start += kStride) {
      const int first = start + lane_index() * kLanes<T>;
      Vector vector = load_vector(elements + first);
      if (kCoding == Coding::kRuns) vector = scan.next(vector);
      if (first < size) take(first, vector);
    }
  }

  RLE_DEVICE void fill_runs(int size) {
    finish<Coding::kRuns>(
        size, [&](int first, Vector vector) { store_vector(elements + first, vector); });
    sync_warp();
  }

 private:
  // The values of so many entries are loaded before the first is used.
  static constexpr int kLoads = lesser<int>(kLaneEntries, 32 / sizeof(T));

  template <class ValueAt>
  RLE_DEVICE void place_values(const LaneBorders& borders, int size, const ValueAt& value_at) {
    const int* ends = borders.ends.of;
    const auto is_inside = [&](int step) {
      const int start = step > 0 ? ends[step - 1] : borders.start;
      return static_cast<uint32_t>(ends[step] - 1) < static_cast<uint32_t>(size) &&
             start < ends[step];
    };
    RLE_UNROLL
    for (int first = 0; first < kLaneEntries; first += kLoads) {
      T values[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        values[load] = is_inside(first + load) ? value_at(first + load) : T{};
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (is_inside(first + load)) elements[ends[first + load] - 1] = values[load];
      }
    }
  }

  // `earlier` is the value of the last run placed so far. Returns the new one.
  template <class ValueAt>
  RLE_DEVICE T place_changes(const LaneBorders& borders, int size, const ValueAt& value_at,
                             T earlier) {
    int places[kLaneEntries + 1] = {clamped(borders.start, 0, size)};
    RLE_UNROLL
    for (int step = 0; step < kLaneEntries; ++step) {
      places[step + 1] = clamped(borders.ends.of[step], 0, size);
    }
    const auto is_inside = [&](int step) { return places[step] < places[step + 1]; };
    T last{};
    RLE_UNROLL
    for (int first = 0; first < kLaneEntries; first += kLoads) {
      T values[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        values[load] = is_inside(first + load) ? value_at(first + load) : T{};
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (!is_inside(first + load)) continue;
        elements[places[first + load]] = Xor{}(values[load], last);
        last = values[load];
      }
    }
    // A lane's first run still lacks the value before it, which the nearest lane with a run has.
    const bool has_run = places[0] < places[kLaneEntries];
    const uint32_t lanes = ballot(has_run);
    const int nearest = highest_bit(lanes & ((1U << lane_index()) - 1));
    const T before = shuffle(last, nearest);
    if (has_run) elements[places[0]] = Xor{}(elements[places[0]], nearest >= 0 ? before : earlier);
    return shuffle(last, highest_bit(lanes));
  }
};

// With kPacked, the values must be contiguous too.
template <Coding kCoding, class T, bool kPacked>
struct ExpandKernel {
  using Shared = StagedTile<T>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked);
  IndexedEntries index;
  Tiling tiling;
  Tensors dense;

  RLE_DEVICE void operator()(Shared& staged, int64_t task) const {
    const Tile tile = warp_tile(tiling, task);
    const Column& values = index.entries.values;
    const int64_t stride = kPacked ? 1 : values.stride;
    staged.template place<kCoding>(index, tile, [&](int64_t first, int step) {
      return (reinterpret_cast<const T*>(values.data) + first * stride)[step * stride];
    });

    const TileMemory<T, kPacked> out(dense, tiling.items, tile);
    if constexpr (kPacked) {
      staged.template finish<kCoding>(tile.size, [&](int first, Vector vector) {
        if (first + kLanes<T> <= tile.size) return store_vector(&out[first], vector);
        RLE_NO_UNROLL
        for (; first < tile.size; ++first, vector = shift_in(vector, T{})) {
          out[first] = get_lane<T>(vector, 0);
        }
      });
    } else {
      if (kCoding == Coding::kRuns) staged.fill_runs(tile.size);
      out.write(staged.elements, tile.size);
    }
  }
};

}  // namespace rle::cuda
