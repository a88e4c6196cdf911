// Reduces runs of single numbers. A thread for each run would use little of each sector that it
// loads, so a warp takes a stretch of the numbers instead, and scans them anew from each run's
// begin. A run's result then stands at its last number:
//   numbers [1, 2, 3, 4, 5], lengths [2, 3]  ->  [1, 3, 3, 7, 12]  ->  [3, 12]
// A second launch finishes the runs that began in an earlier stretch.
#pragma once

#include <type_traits>

#include "core/segments/reduction.h"
#include "cuda/segments/search.h"

namespace rle::cuda {

template <class Reducer>
struct Stretch {
  using Wide = typename Reducer::Wide;

  int64_t entry;  // The run that begins earlier and ends here, or -1.
  Wide head;      // Of that run's numbers here.
  Wide tail;      // Of the numbers from the last begin on, or of all.
};

// What both kernels work on.
template <class Reducer>
struct NumberReduction {
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;

  // A lane scans this many numbers, which is few enough to combine them as Number.
  static constexpr int kLaneSize = 128 / sizeof(Number);
  static constexpr int kTileSize = kWarpThreads * kLaneSize;

  Reducer reducer;
  const char* from;
  int64_t from_stride;
  int64_t count;
  char* to;
  int64_t to_stride;
  Bounds bounds;
  int64_t stretch_size;  // A multiple of kTileSize.
  Stretch<Reducer>* stretches;

  struct Range {
    int64_t begin;
    int64_t end;

    RLE_DEVICE int64_t size() const { return end - begin; }
  };

  RLE_DEVICE Range range(int64_t entry) const {
    const int64_t begin = clamped<int64_t>(bounds.begins[entry], 0, count);
    return {begin, clamped(bounds.ends[entry], begin, count)};
  }
};

template <class Reducer>
struct ReduceNumbersKernel : NumberReduction<Reducer> {
  using Base = NumberReduction<Reducer>;
  using Base::bounds, Base::count, Base::kLaneSize, Base::kTileSize, Base::reducer;
  using typename Base::Number, typename Base::Range, typename Base::Wide;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 64);

  struct Shared {
    Number numbers[kWarpThreads][kLaneSize + 1];  // The gap keeps the lanes in different banks.
    uint32_t begins[kWarpThreads];                // A bit for each number at which a run begins.
    Wide before[kWarpThreads];                    // Of the open run, up to each lane.
  };

  int64_t entries_each;  // How many entries each warp looks through for those without numbers.

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    store_empty_runs(index * entries_each);
    const int64_t begin = index * this->stretch_size;
    if (begin >= count) return;
    Stretch<Reducer>& stretch = this->stretches[index];
    if (lane_index() == 0) stretch.entry = -1;
    const int64_t end = lesser(begin + this->stretch_size, count);
    int entry = warp_ending_after(bounds, begin);
    Wide open = reducer.identity();
    RLE_NO_UNROLL
    for (int64_t first = begin; first < end; first += kTileSize) {
      const Range tile{first, lesser(first + kTileSize, end)};
      sync_warp();
      shared.begins[lane_index()] = 0;
      load(shared, tile);
      sync_warp();
      for_each_run(entry, tile, [&](int64_t /*own*/, const Range& run) {
        const auto place = static_cast<uint32_t>(run.begin - first);
        if (run.begin >= first)
          atomic_or(shared.begins + place / kLaneSize, 1U << place % kLaneSize);
      });
      sync_warp();
      open = scan(shared, open);
      sync_warp();
      entry = for_each_run(entry, tile, [&](int64_t own, const Range& run) {
        if (run.end > tile.end) return;
        const auto place = static_cast<uint32_t>(run.end - 1 - first);
        const uint32_t lane = place / kLaneSize;
        Wide result = shared.numbers[lane][place % kLaneSize];
        if (run.begin < first + lane * kLaneSize)
          result = Reducer::combine(shared.before[lane], result);
        if (run.begin >= begin) return store(own, result, run.size());
        stretch.entry = own;
        stretch.head = result;
      });
    }
    if (lane_index() == 0) stretch.tail = open;
  }

 private:
  // Dividing doubles takes many instructions, and a short run has no more precision anyway.
  RLE_DEVICE void store(int64_t entry, Wide result, int64_t size) const {
    const int64_t place = entry * this->to_stride;
    if (size > kTileSize) return reducer.store(this->to, place, result, size);
    reducer.store(this->to, place, static_cast<Number>(result), size);
  }

  // Any number of these may lie at one place, so the warps share them by entry.
  RLE_DEVICE void store_empty_runs(int64_t first) const {
    const int64_t end = lesser(first + entries_each, bounds.count);
    RLE_NO_UNROLL
    for (int64_t entry = first + lane_index(); entry < end; entry += kWarpThreads) {
      if (this->range(entry).size() > 0) continue;
      if (bounds.begins[entry] == kNowhere) {
        reducer.store_zero(this->to, entry * this->to_stride);
      } else {
        reducer.store(this->to, entry * this->to_stride, reducer.identity(), 0);
      }
    }
  }

  RLE_DEVICE void load(Shared& shared, const Range& tile) const {
    // Each load of an integer branches on its width, so unrolling gains them little.
    constexpr int kLoads = std::is_integral_v<Number> ? 2 : kLaneSize / 2;
    const auto size = static_cast<int>(tile.size());
    const int64_t step = kWarpThreads * this->from_stride;
    int64_t place = (tile.begin + lane_index()) * this->from_stride;
    Number* own = &shared.numbers[lane_index() / kLaneSize][lane_index() % kLaneSize];
    constexpr int kApart = kWarpThreads / kLaneSize * (kLaneSize + 1);
    RLE_NO_UNROLL
    for (int first = lane_index(); first < kTileSize; first += kLoads * kWarpThreads) {
      Number loaded[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load, place += step) {
        loaded[load] = load * kWarpThreads < size - first ? reducer.load(this->from, place)
                                                          : reducer.identity();
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load, own += kApart) *own = loaded[load];
    }
  }

  // Calls visit(entry, range) for each run from `entry` on that has numbers in the tile. Returns
  // the first entry that ends after the tile.
  template <class Visit>
  RLE_DEVICE int for_each_run(int entry, const Range& tile, const Visit& visit) const {
    RLE_NO_UNROLL
    while (entry < bounds.count) {
      const int own = entry + lane_index();
      const Range run = own < bounds.count ? this->range(own) : Range{count, kInt64Max};
      const bool meets = run.size() > 0 && run.begin < tile.end && run.end > tile.begin;
      if (meets) visit(own, run);
      const uint32_t later = ballot(run.end > tile.end || run.begin >= tile.end);
      if (later != 0) return entry + lowest_bit(later);
      entry += kWarpThreads;
      if (ballot(meets) == 0) entry = warp_ending_after(bounds, shuffle(run.end, -1), entry);
    }
    return entry;
  }

  struct Open {
    Wide result;
    bool has_begun;
  };

  struct JoinOpen {
    RLE_DEVICE Open operator()(const Open& a, const Open& b) const {
      return {b.has_begun ? b.result : Reducer::combine(a.result, b.result),
              a.has_begun || b.has_begun};
    }
  };

  // Takes and returns the result so far of the run that is open.
  RLE_DEVICE Wide scan(Shared& shared, Wide open) const {
    const uint32_t begins = shared.begins[lane_index()];
    Number* own = shared.numbers[lane_index()];
    Number result = reducer.identity();
    RLE_UNROLL
    for (int place = 0; place < kLaneSize; ++place) {
      if ((begins >> place & 1) != 0) result = reducer.identity();
      own[place] = result = Reducer::combine(result, own[place]);
    }
    const Open through =
        JoinOpen{}({open, false}, warp_inclusive_scan(Open{result, begins != 0}, JoinOpen{}));
    // The last lane's result is not needed here, so it passes on what came before the tile.
    const bool is_last = lane_index() == kWarpThreads - 1;
    shared.before[(lane_index() + 1) % kWarpThreads] = is_last ? open : through.result;
    return shuffle(through.result, kWarpThreads - 1);
  }
};

// A warp takes a stretch, and joins the tails of the earlier ones that its first run covers.
template <class Reducer>
struct JoinStretchesKernel : NumberReduction<Reducer> {
  using Shared = NoShared;
  using Wide = typename Reducer::Wide;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;

  struct Combine {
    RLE_DEVICE Wide operator()(Wide a, Wide b) const { return Reducer::combine(a, b); }
  };

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    constexpr int kLoads = 4;
    const Stretch<Reducer>& stretch = this->stretches[index];
    if (stretch.entry < 0) return;
    const auto run = this->range(stretch.entry);
    Wide result = lane_index() == 0 ? stretch.head : Wide{this->reducer.identity()};
    RLE_NO_UNROLL
    for (int last = index - 1 - lane_index(); (last + 1) * this->stretch_size > run.begin;
         last -= kLoads * kWarpThreads) {
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        const int earlier = last - load * kWarpThreads;
        const bool is_covered = (earlier + 1) * this->stretch_size > run.begin;
        result = Reducer::combine(
            result, is_covered ? this->stretches[earlier].tail : Wide{this->reducer.identity()});
      }
    }
    result = warp_reduce(result, Combine{});
    if (lane_index() == 0)
      this->reducer.store(this->to, stretch.entry * this->to_stride, result, run.size());
  }
};

// The size of the stretches depends on nothing but the count, and so neither does the result.
template <class Reducer>
void reduce_numbers(Context& context, const Reduction& reduction, Reducer reducer) {
  constexpr int64_t kMostStretches = 1 << 15;
  constexpr int64_t kTileSize = NumberReduction<Reducer>::kTileSize;
  const auto& [op, dtype, from, to, bounds] = reduction;
  const int64_t size =
      greater<int64_t>(ceil_div(from.count, kMostStretches * kTileSize), 1) * kTileSize;
  const int64_t stretches = ceil_div(from.count, size);
  const NumberReduction<Reducer> work{
      reducer,    from.data, from.stride,
      from.count, to.data,   to.stride,
      bounds,     size,      scratch<Stretch<Reducer>>(context, stretches)};
  const int64_t warps = greater(stretches, ceil_div(bounds.count, kTileSize));
  for_each_warp(context, warps, ReduceNumbersKernel<Reducer>{work, ceil_div(bounds.count, warps)});
  if (stretches > 1) for_each_warp(context, stretches, JoinStretchesKernel<Reducer>{work});
}

}  // namespace rle::cuda
