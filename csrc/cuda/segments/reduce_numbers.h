// Reduces runs of single numbers. A thread for each run would use little of each sector that it
// loads, so a warp takes a stretch of the numbers instead, and scans them anew from each run's
// begin. A run's result then stands at its last number:
//   numbers [1, 2, 3, 4, 5], lengths [2, 3]  ->  [1, 3, 3, 7, 12]  ->  [3, 12]
// A second launch finishes the runs that began in an earlier stretch.
#pragma once

#include "core/segments/reduction.h"
#include "cuda/segments/search.h"

namespace rle::cuda {

// Loads the numbers `first`, `first + 32` and so on. Those from `first + left` on are the identity.
template <class Reducer, int kLoads>
RLE_DEVICE void load_numbers(const Reducer& reducer, const char* data, int64_t stride,
                             int64_t first, int left, typename Reducer::Number (&loaded)[kLoads]) {
  const auto exists = [&](int load) { return load * kWarpThreads < left; };
  if constexpr (requires { typename Reducer::Stored; }) {
    const auto* next = reinterpret_cast<const typename Reducer::Stored*>(data) + first * stride;
    if (stride == 1 && exists(kLoads - 1)) {
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load)
        loaded[load] = reducer.number_of(next[load * kWarpThreads]);
      return;
    }
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load, next += stride * kWarpThreads)
      loaded[load] = exists(load) ? reducer.number_of(*next) : reducer.identity();
  } else {
    // Widening follows all the loads, so that they overlap.
    const Column column{const_cast<char*>(data), stride, reducer.exact_dtype()};
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load)
      loaded[load] = exists(load) ? column.bits(first + load * kWarpThreads) : 0;
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int64_t integer = column.integer_of(static_cast<int64_t>(loaded[load]));
      loaded[load] = exists(load) ? reducer.number_of(integer) : reducer.identity();
    }
  }
}

template <class Reducer>
struct Stretch {
  using Wide = typename Reducer::Wide;

  int64_t entry;  // The run that begins earlier and ends here, or -1.
  Wide head;      // The reduction of that run's numbers in this stretch.
  // The reduction from the last begin on, or of the whole stretch if no run begins in it.
  Wide tail;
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
    Wide before[kWarpThreads];                    // The open run's result before each lane.
  };

  int64_t entries_each;  // How many entries each warp searches for empty runs.

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    store_empty_runs(index * entries_each);
    const int64_t begin = index * this->stretch_size;
    if (begin >= count) return;
    Stretch<Reducer>& stretch = this->stretches[index];
    if (lane_index() == 0) stretch.entry = -1;
    const int64_t end = min_of(begin + this->stretch_size, count);
    int entry = warp_ending_after(bounds, begin);
    Wide open = reducer.identity();
    RLE_NO_UNROLL
    for (int64_t first = begin; first < end; first += kTileSize) {
      const Range tile{first, min_of(first + kTileSize, end)};
      sync_warp();
      shared.begins[lane_index()] = 0;
      load(shared, tile);
      sync_warp();
      for_each_run(entry, tile, [&](int64_t /*run_entry*/, const Range& run) {
        const auto place = static_cast<uint32_t>(run.begin - first);
        if (run.begin >= first)
          atomic_or(shared.begins + place / kLaneSize, 1U << place % kLaneSize);
      });
      sync_warp();
      open = scan(shared, open);
      sync_warp();
      entry = for_each_run(entry, tile, [&](int64_t run_entry, const Range& run) {
        if (run.end > tile.end) return;
        const auto place = static_cast<uint32_t>(run.end - 1 - first);
        const uint32_t lane = place / kLaneSize;
        Wide result = shared.numbers[lane][place % kLaneSize];
        if (run.begin < first + lane * kLaneSize)
          result = Reducer::combine(shared.before[lane], result);
        if (run.begin >= begin) return store(run_entry, result, run.size());
        stretch.entry = run_entry;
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

  // Any number of empty runs may lie at one place, so the warps share them by entry.
  RLE_DEVICE void store_empty_runs(int64_t first) const {
    const int64_t end = min_of(first + entries_each, bounds.count);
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
    constexpr int kLoads = 64 / sizeof(Number);
    constexpr int kApart = kWarpThreads / kLaneSize * (kLaneSize + 1);
    const auto size = static_cast<int>(tile.size());
    Number* staged = &shared.numbers[lane_index() / kLaneSize][lane_index() % kLaneSize];
    RLE_NO_UNROLL
    for (int first = lane_index(); first < kTileSize; first += kLoads * kWarpThreads) {
      Number loaded[kLoads];
      load_numbers(reducer, this->from, this->from_stride, tile.begin + first, size - first,
                   loaded);
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load, staged += kApart) *staged = loaded[load];
    }
  }

  // Calls visit(entry, range) for each run from `entry` on that has numbers in the tile. Returns
  // the first entry that ends after the tile.
  template <class Visit>
  RLE_DEVICE int for_each_run(int entry, const Range& tile, const Visit& visit) const {
    RLE_NO_UNROLL
    while (entry < bounds.count) {
      const int lane_entry = entry + lane_index();
      const Range run =
          lane_entry < bounds.count ? this->range(lane_entry) : Range{count, kInt64Max};
      const bool meets = run.size() > 0 && run.begin < tile.end && run.end > tile.begin;
      if (meets) visit(lane_entry, run);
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
    Number* lane_numbers = shared.numbers[lane_index()];
    Number result = reducer.identity();
    RLE_UNROLL
    for (int place = 0; place < kLaneSize; ++place) {
      if ((begins >> place & 1) != 0) result = reducer.identity();
      lane_numbers[place] = result = Reducer::combine(result, lane_numbers[place]);
    }
    const Open through =
        JoinOpen{}({open, false}, warp_inclusive_scan(Open{result, begins != 0}, JoinOpen{}));
    // The last lane's result is not needed here, so it passes on what came before the tile.
    const bool is_last = lane_index() == kWarpThreads - 1;
    shared.before[(lane_index() + 1) % kWarpThreads] = is_last ? open : through.result;
    return shuffle(through.result, kWarpThreads - 1);
  }
};

// A lane takes a stretch, and joins the tails of the earlier stretches that its first run covers.
// Most such runs began in the stretch just before. For any other run, the whole warp helps.
template <class Reducer>
struct JoinStretchesKernel : NumberReduction<Reducer> {
  using Shared = NoShared;
  using Wide = typename Reducer::Wide;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;

  int count_of_stretches;

  struct Combine {
    RLE_DEVICE Wide operator()(Wide a, Wide b) const { return Reducer::combine(a, b); }
  };

  RLE_DEVICE void operator()(Shared& /*shared*/, int warp) const {
    const int index = warp * kWarpThreads + lane_index();
    const int64_t entry = index < count_of_stretches ? this->stretches[index].entry : -1;
    typename NumberReduction<Reducer>::Range run{index * this->stretch_size, 0};
    Wide result = this->reducer.identity();
    if (entry >= 0) {
      run = this->range(entry);
      result = Reducer::combine(this->stretches[index - 1].tail, this->stretches[index].head);
    }
    RLE_NO_UNROLL
    for (uint32_t left = ballot(run.begin < (index - 1) * this->stretch_size); left != 0;
         left &= left - 1) {
      const int lane = lowest_bit(left);
      const Wide earlier = join_tails(shuffle(run.begin, lane), shuffle(index, lane) - 2);
      if (lane == lane_index()) result = Reducer::combine(earlier, result);
    }
    if (entry >= 0) this->reducer.store(this->to, entry * this->to_stride, result, run.size());
  }

  // Joins the tails of the stretches from the one that holds `begin` to number `last`.
  RLE_DEVICE Wide join_tails(int64_t begin, int last) const {
    constexpr int kLoads = 8;
    const auto is_covered = [&](int stretch) { return (stretch + 1) * this->stretch_size > begin; };
    const Wide identity = this->reducer.identity();
    Wide result = identity;
    RLE_NO_UNROLL
    for (last -= lane_index(); is_covered(last); last -= kLoads * kWarpThreads) {
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        const int stretch_index = last - load * kWarpThreads;
        result = Reducer::combine(
            result, is_covered(stretch_index) ? this->stretches[stretch_index].tail : identity);
      }
    }
    return warp_reduce(result, Combine{});
  }
};

// The size of the stretches depends only on the count, and so does the order of the combinations.
template <class Reducer>
void reduce_numbers(Context& context, const Reduction& reduction, Reducer reducer) {
  constexpr int64_t kMostStretches = 1 << 14;
  constexpr int64_t kTileSize = NumberReduction<Reducer>::kTileSize;
  const auto& [op, dtype, from, to, bounds] = reduction;
  const int64_t size =
      max_of<int64_t>(ceil_div(from.count, kMostStretches * kTileSize), 1) * kTileSize;
  const int64_t stretches = ceil_div(from.count, size);
  const NumberReduction<Reducer> work{
      reducer,    from.data, from.stride,
      from.count, to.data,   to.stride,
      bounds,     size,      scratch<Stretch<Reducer>>(context, stretches)};
  const int64_t warps = max_of(stretches, ceil_div(bounds.count, kTileSize));
  for_each_warp(context, warps, ReduceNumbersKernel<Reducer>{work, ceil_div(bounds.count, warps)});
  if (stretches == 1) return;
  for_each_warp(context, ceil_div(stretches, kWarpThreads),
                JoinStretchesKernel<Reducer>{work, static_cast<int>(stretches)});
}

}  // namespace rle::cuda
