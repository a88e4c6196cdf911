// From steps to bounds, and from bounds to a label for each place.
#include "cuda/runs/index.h"
#include "cuda/segments/kernels.h"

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
    int64_t* own_ends = shared.ends[lane_index()];
    const int64_t tile_start = index.tile_start(tile);
    if (index.kinds[tile] == StepKind::kAny) {
      index.visit_any_steps(
          tile, [&](int step, int64_t /*start*/, int64_t end) { own_ends[step] = end; });
    } else {
      const LaneBorders borders = index.short_borders(tile, 0);
      RLE_UNROLL
      for (int step = 0; step < kLaneEntries; ++step) {
        own_ends[step] = saturating_add(tile_start, borders.ends.of[step]);
      }
    }
    sync_warp();

    const int64_t owned = bounder.owned();
    const int64_t first = int64_t{tile} * kEntryTileSize;
    const auto size =
        static_cast<int>(lesser<int64_t>(bounder.bounds.count - first, kEntryTileSize));
    Bounder::Item item{};
    int64_t item_end = 0;
    RLE_NO_UNROLL
    for (int own = lane_index(); own < size; own += kWarpThreads) {
      const int64_t entry = first + own;
      if (entry >= owned) {
        bounder.set_padding(entry);
        continue;
      }
      if (entry >= item_end) {
        const int64_t owner = bounder.owner(entry);
        item = bounder.item(owner);
        item_end = index.entries.first_entry(owner + 1);
      }
      bounder.set(item, entry, own > 0 ? shared.end(own - 1) : tile_start, shared.end(own));
    }
  }
};

constexpr int kLabelTileSize = 512;

// The first entry of each tile of places, which leaves each place a short search.
struct PartitionKernel {
  Labelling labelling;
  int64_t* first_entries;

  RLE_DEVICE void operator()(int64_t tile) const {
    const Bounds& bounds = labelling.bounds;
    first_entries[tile] =
        bounds.ending_after(labelling.first + tile * kLabelTileSize, 0, bounds.count);
  }
};

struct LabelKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Labelling labelling;
  const int64_t* first_entries;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    const Bounds& bounds = labelling.bounds;
    const int64_t last = first_entries[tile + 1];
    int64_t entry = first_entries[tile];
    int64_t begin = 0;  // The lane keeps its entry for as long as that lasts.
    int64_t end = 0;
    int64_t label = 0;
    const int64_t increment = labelling.kind == Labelling::Kind::kPosition ? 1 : 0;
    const int64_t stop = lesser(int64_t{tile + 1} * kLabelTileSize, labelling.count);
    RLE_NO_UNROLL
    for (int64_t own = int64_t{tile} * kLabelTileSize + lane_index(); own < stop;
         own += kWarpThreads) {
      const int64_t place = labelling.first + own;
      if (place >= end) {
        entry = bounds.ending_after(place, entry, last);
        begin = entry < bounds.count ? bounds.begins[entry] : kNowhere;
        end = entry < bounds.count ? bounds.ends[entry] : kNowhere;
        label = begin != kNowhere ? labelling.label(entry, begin) : 0;
      }
      labelling.labels[own] = place >= begin ? label + (place - begin) * increment : 0;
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
  auto* first_entries = scratch<int64_t>(context, tiles + 1);
  for_each_index(context, tiles + 1, PartitionKernel{labelling, first_entries});
  for_each_warp(context, tiles, LabelKernel{labelling, first_entries});
}

}  // namespace rle::cuda
