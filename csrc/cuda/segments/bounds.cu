// From steps to bounds, and from bounds to a label for each place.
#include "cuda/runs/index.h"
#include "cuda/segments/kernels.h"
#include "cuda/segments/search.h"

namespace rle::cuda {
namespace {

// A warp takes a tile of entries. Their ends pass through shared memory, so that neighbouring lanes
// write neighbouring bounds.
struct BoundKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(false, 64);
  struct Shared {
    int64_t ends[kWarpThreads][kLaneEntries + 1];  // The gap keeps the lanes in different banks.

    RLE_DEVICE int64_t end(int entry) const {
      return ends[entry / kLaneEntries][entry % kLaneEntries];
    }
  };
  IndexedEntries index;
  Bounder bounder;

  RLE_DEVICE void operator()(Shared& shared, int tile) const {
    int64_t* lane_ends = shared.ends[lane_index()];
    const int64_t tile_start = index.tile_start(tile);
    const ShortSpans lane_spans = index.short_spans(tile);
    if (ballot(lane_spans.step_bits >= kLongStep) != 0) {
      index.visit_any_steps(
          tile, [&](int step, int64_t /*start*/, int64_t end) { lane_ends[step] = end; });
    } else {
      const LaneBorders borders = LaneBorders::of(lane_spans.spans, 0);
      RLE_UNROLL
      for (int step = 0; step < kLaneEntries; ++step) {
        lane_ends[step] = saturating_add(tile_start, borders.ends.of[step]);
      }
    }
    sync_warp();

    const int64_t owned = bounder.owned();
    const int64_t first = int64_t{tile} * kEntryTileSize;
    const auto size =
        static_cast<int>(min_of<int64_t>(bounder.bounds.count - first, kEntryTileSize));
    // The warp finds the tile's items, so that each lane has few to search.
    const auto key = [this](int64_t later) { return index.entries.first_entry(later); };
    const auto items = static_cast<int>(bounder.items.count);
    int64_t owner = warp_last_at_most(0, items, first, key);
    const int end_owner =
        warp_last_at_most(static_cast<int>(owner), items, first + size - 1, key) + 1;
    // The bounds agree with the index even if the steps have changed since. See
    // Note [Raced inputs].
    const int64_t tile_end = index.tile_start(tile + 1);
    const int64_t last_run = index.entries.coding == Coding::kRuns
                                 ? min_of<int64_t>(index.entries.live() - first, kEntryTileSize) - 1
                                 : -1;
    Bounder::Item item{};
    int64_t item_end = 0;
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < size; slot += kWarpThreads) {
      const int64_t entry = first + slot;
      if (entry >= owned) {
        bounder.set_padding(entry);
        continue;
      }
      if (entry >= item_end) {
        owner = last_at_most(owner, end_owner, entry, key);
        item = bounder.item(owner);
        item_end = index.entries.first_entry(owner + 1);
      }
      bounder.set(item, entry, slot > 0 ? min_of(shared.end(slot - 1), tile_end) : tile_start,
                  slot == last_run ? tile_end : min_of(shared.end(slot), tile_end));
    }
  }
};

constexpr int kLabelTileSize = 256;

// The first entry of each tile of places.
struct PartitionKernel {
  Labelling labelling;
  int64_t* first_entries;

  RLE_DEVICE void operator()(int64_t tile) const {
    const Bounds& bounds = labelling.bounds;
    first_entries[tile] =
        bounds.ending_after(labelling.first + tile * kLabelTileSize, 0, bounds.count);
  }
};

// A warp takes a tile. Each entry notes its number where it begins, and each place then takes the
// last number up to it.
struct LabelKernel {
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  struct Shared {
    int64_t numbers[kLabelTileSize];
  };
  Labelling labelling;
  const int64_t* first_entries;  // Null if each warp searches for its own first entry.

  RLE_DEVICE int64_t first_entry(int tile) const {
    if (first_entries != nullptr) return first_entries[tile];
    return warp_ending_after(labelling.bounds, labelling.first + int64_t{tile} * kLabelTileSize);
  }

  RLE_DEVICE void operator()(Shared& shared, int tile) const {
    const Bounds& bounds = labelling.bounds;
    const int lane = lane_index();
    const int64_t skipped = int64_t{tile} * kLabelTileSize;
    const int64_t first = labelling.first + skipped;
    const int64_t begin_entry = first_entry(tile);
    const int64_t end_entry = min_of(first_entry(tile + 1) + 1, bounds.count);
    RLE_UNROLL
    for (int start = 0; start < kLabelTileSize; start += kWarpThreads)
      shared.numbers[start + lane] = 0;
    sync_warp();
    RLE_NO_UNROLL
    for (int64_t entry = begin_entry + lane; entry < end_entry; entry += kWarpThreads) {
      const int64_t begin = max_of(bounds.begins[entry], first);
      if (begin < bounds.ends[entry] && begin - first < kLabelTileSize)
        shared.numbers[begin - first] = entry + 1;
    }
    sync_warp();

    const auto size = static_cast<int>(min_of<int64_t>(labelling.count - skipped, kLabelTileSize));
    int64_t* labels = labelling.labels + skipped;
    int last = 0;  // The latest place with a number, or the tile's first.
    RLE_UNROLL
    for (int start = 0; start < kLabelTileSize; start += kWarpThreads) {
      const int place = start + lane;
      const uint32_t noted = ballot(shared.numbers[place] != 0);
      const uint32_t through = noted & ~0U >> (kWarpThreads - 1 - lane);
      const int64_t entry = shared.numbers[through != 0 ? start + highest_bit(through) : last] - 1;
      last = noted != 0 ? start + highest_bit(noted) : last;
      const bool covered = entry >= 0 && first + place < bounds.ends[entry];
      if (place < size) labels[place] = covered ? labelling.label(entry, first + place) : 0;
    }
  }
};

}  // namespace

void CudaSegmentKernels::bound(Context& context, const EntryIndex& index,
                               const Bounder& bounder) const {
  BoundKernel kernel{with_index(bounder.entries, index), bounder};
  if (kernel.index.tiles == 0) return;
  kernel.bounder.items = on_device(context, bounder.items);
  for_each_warp(context, kernel.index.tiles, kernel);
}

void CudaSegmentKernels::label(Context& context, const Labelling& labelling) const {
  if (labelling.count == 0) return;
  const int64_t tiles = ceil_div(labelling.count, kLabelTileSize);
  // While all tiles run at once, their searches take less time than a launch.
  const bool partitions =
      tiles > max_of<int64_t>(on_all_multiprocessors(tuning::kTilesPerMultiprocessor), 64) ||
      !suits_warp_search(labelling.bounds);
  auto* first_entries = partitions ? scratch<int64_t>(context, tiles + 1) : nullptr;
  if (partitions) for_each_index(context, tiles + 1, PartitionKernel{labelling, first_entries});
  for_each_warp(context, tiles, LabelKernel{labelling, first_entries});
}

}  // namespace rle::cuda
