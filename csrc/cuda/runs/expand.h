// Decoding: from the entries that meet a tile of the output to its elements. A warp's work grows
// with its own tile alone, so one huge run and many tiny ones both fill the device.
//
// Note [Changes]
// A tile starts as zeros in shared memory, and each entry writes one element of it. A sparse entry
// writes its value. A run writes, where it begins, the XOR of its value and the one before. A scan
// with XOR then carries each value through its run, several narrow elements to an instruction:
//   values [7, 0, 5], lengths [3, 2, 1]  ->  changes [7, 0, 0, 7, 0, 5]  ->  [7, 7, 7, 0, 0, 5]
#pragma once

#include "cuda/pipeline/predicates.h"
#include "cuda/runs/index.h"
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
      const Word lane_total = scan_lanes(changes);
      const Word through = warp_inclusive_scan(lane_total, Xor{});
      before = through ^ lane_total ^ carried_;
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

  // What no entry reaches stays zero.
  template <Coding kCoding, class Index, class Values>
  RLE_DEVICE void place(const Index& index, const Tile& tile, const Values& values) {
    RLE_UNROLL
    for (int start = 0; start < kOutputTileSize<T>; start += kStride) {
      store_vector(elements + start + lane_index() * kLanes<T>, Vector{});
    }
    sync_warp();
    T last{};
    const int reached = index.visit_elements(tile, [&](const Overlap& overlap) {
      if (overlap.kind == StepKind::kSingles) {
        last = place_singles<kCoding>(overlap.tile, index.start_of(overlap), overlap.size, values,
                                      last);
        return;
      }
      const LaneBorders borders = index.borders(overlap);
      const Values lane_values = values.from(first_entry_of_lane(overlap.tile));
      if constexpr (kCoding == Coding::kRuns) {
        last = place_changes(borders, overlap.size, lane_values, last);
      } else {
        place_values(borders, overlap.size, lane_values);
      }
    });
    if (kCoding == Coding::kRuns && reached < tile.size && lane_index() == 0)
      elements[reached] = last;
    sync_warp();
  }

  // Writes the finished elements to `out`, which may be `elements`. Only whole vectors go to `out`,
  // and the elements after them stay in `elements`.
  template <Coding kCoding>
  RLE_DEVICE void finish(int size, T* out) {
    ChangeScan<T> scan;
    const int lane_offset = lane_index() * kLanes<T>;
    T* from = elements + lane_offset;
    T* to = out + lane_offset;
    RLE_NO_UNROLL
    for (int start = 0; start < size; start += kStride, from += kStride, to += kStride) {
      Vector vector = load_vector(from);
      if (kCoding == Coding::kRuns) vector = scan.next(vector);
      if (start <= size - lane_offset - kLanes<T>) {
        store_vector(to, vector);
      } else if (kCoding == Coding::kRuns) {
        store_vector(from, vector);
      }
    }
    sync_warp();
  }

 private:
  // The values of this many entries are loaded before the first is used.
  static constexpr int kLoads = min_of<int>(kLaneEntries, 32 / sizeof(T));

  // Entries of one element each need no scan, so neighbouring lanes take neighbouring entries. Each
  // value is loaded only once, or its two changes might not cancel. See Note [Raced inputs].
  template <Coding kCoding, class Values>
  RLE_DEVICE T place_singles(int tile, int start, int end, const Values& all_values, T earlier) {
    const int begin = max_of(start, 0);
    const int64_t origin = int64_t{tile} * kEntryTileSize - start;
    const int lane = lane_index();
    RLE_NO_UNROLL
    for (int first = begin + lane; first < end + lane; first += kLoads * kWarpThreads) {
      const Values lane_values = all_values.from(origin + first);
      const auto exists = [&](int load) { return first < end - load * kWarpThreads; };
      T values[kLoads] = {};
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (exists(load)) values[load] = lane_values[load * kWarpThreads];
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        T change = values[load];
        if constexpr (kCoding == Coding::kRuns)
          change = Xor{}(change, shuffle(lane == kWarpThreads - 1 ? earlier : change, lane - 1));
        if (!exists(load)) continue;
        elements[first + load * kWarpThreads] = change;
        earlier = values[load];
      }
    }
    return kCoding == Coding::kRuns ? shuffle(earlier, end - 1 - begin) : T{};
  }

  template <class Values>
  RLE_DEVICE void place_values(const LaneBorders& borders, int size, const Values& lane_values) {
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
        values[load] = is_inside(first + load) ? lane_values[first + load] : T{};
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (is_inside(first + load)) elements[ends[first + load] - 1] = values[load];
      }
    }
  }

  // `earlier` is the value of the last run placed so far. Returns that value after these runs.
  template <class Values>
  RLE_DEVICE T place_changes(const LaneBorders& borders, int size, const Values& lane_values,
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
        values[load] = is_inside(first + load) ? lane_values[first + load] : T{};
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (!is_inside(first + load)) continue;
        elements[places[first + load]] = Xor{}(values[load], last);
        last = values[load];
      }
    }
    // A lane's first change still needs the previous run's value, from the nearest earlier lane
    // that has a run.
    const bool has_run = places[0] < places[kLaneEntries];
    const uint32_t lanes = ballot(has_run);
    const int nearest = highest_bit(earlier_lanes(lanes));
    const T before = shuffle(last, nearest);
    if (has_run) elements[places[0]] = Xor{}(elements[places[0]], nearest >= 0 ? before : earlier);
    return shuffle(has_run ? last : earlier, highest_bit(lanes));
  }
};

template <class T, bool kContiguous>
struct EntryValues {
  const T* first;
  int64_t stride;

  RLE_DEVICE T operator[](int entry) const { return first[kContiguous ? entry : entry * stride]; }
  RLE_DEVICE EntryValues from(int64_t entry) const {
    return {hold_global(first + (kContiguous ? entry : entry * stride)), stride};
  }
};

// With kPacked, the values must be contiguous too.
template <Coding kCoding, class T, bool kPacked, class Steps = PlainSteps>
struct ExpandKernel {
  using Shared = StagedTile<T>;
  static constexpr int kRegisters = sizeof(T) == 16 || !std::is_same_v<Steps, PlainSteps> ? 64
                                    : sizeof(T) > (kCoding == Coding::kRuns ? 1 : 4)      ? 48
                                                                                          : 40;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kRegisters);
  Indexed<Steps> index;
  WarpTiling tiling;
  Tensors dense;

  RLE_DEVICE void operator()(Shared& staged, int task) const {
    const WarpTile tile = tiling[task];
    const Column& column = index.entries.values;
    const EntryValues<T, kPacked> values{reinterpret_cast<const T*>(column.data), column.stride};
    if constexpr (kPacked) {
      const PackedTile<T> out(dense, tile);
      staged.template place<kCoding>(index, tile, values);
      staged.template finish<kCoding>(tile.size, &out[0]);
      const int last = (tile.size & -kLanes<T>)+lane_index();
      if (last < tile.size) out[last] = staged.elements[last];
    } else {
      staged.template place<kCoding>(index, tile, values);
      if (kCoding == Coding::kRuns) staged.template finish<kCoding>(tile.size, staged.elements);
      StridedTile<T>(dense, tile).write(staged.elements, tile.size);
    }
  }
};

}  // namespace rle::cuda
