#include "cuda/index.h"
#include "cuda/run_kernels.h"

namespace rle::cuda {
namespace {

struct JoinSums {
  RLE_HOST_DEVICE StepSum operator()(StepSum a, StepSum b) const {
    return {saturating_add(a.total, b.total), lesser(a.first_negative, b.first_negative)};
  }
};

struct SumStepsKernel {
  using Shared = NoShared;
  Entries entries;
  StepSum* sums;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const StepSum sum = block_reduce(load_spans(entries, tile, entries.live()).sum, JoinSums{});
    if (thread_index() == 0) sums[tile] = sum;
  }
};

struct LocateItemsKernel {
  using Shared = NoShared;
  Line line;
  int64_t* starts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t item) const {
    const int64_t entry = line.entries.first_entry(item);
    const int64_t tile = entry / kEntryTileSize;
    const int64_t within =
        block_reduce(load_spans(line.entries, tile, entry).sum.total, SaturatingSum{});
    if (thread_index() == 0) starts[item] = saturating_add(line.tile_start(tile), within);
  }
};

// Runs as one block.
struct JudgeKernel {
  using Shared = NoShared;
  Line line;
  Items items;
  Verdict* verdict;

  RLE_DEVICE int64_t span(int64_t item) const {
    return line.item_start(item + 1) - line.item_start(item);
  }

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t /*tile*/) const {
    const Entries& entries = line.entries;
    int64_t bad_offset = kNowhere;
    int64_t bad_item = kNowhere;
    for (int64_t item = thread_index(); item <= items.count; item += kBlockThreads) {
      if (entries.offsets.data != nullptr && !offset_fits(entries, items.count, item)) {
        bad_offset = lesser(bad_offset, item);
      }
      if (item < items.count && !span_fits(entries.coding, span(item), items.size(item))) {
        bad_item = lesser(bad_item, item);
      }
    }
    bad_offset = block_reduce(bad_offset, Least{});
    bad_item = block_reduce(bad_item, Least{});
    if (thread_index() != 0) return;
    const StepSum all = line.tiles() > 0 ? line.running[line.tiles() - 1] : StepSum{0, kNowhere};
    *verdict = {entries.given_count(),
                all.total,
                all.first_negative,
                bad_offset,
                bad_item,
                bad_item != kNowhere ? span(bad_item) : 0};
  }
};

}  // namespace

EntryIndex CudaRunKernels::index(Context& context, const Entries& entries, const Items& items,
                                 bool wait) const {
  EntryIndex index;
  const int64_t tiles = ceil_div(entries.capacity, kEntryTileSize);
  if (tiles > 0) {
    auto* sums = scratch<StepSum>(context, tiles);
    auto* running = scratch<StepSum>(context, tiles);
    for_each_tile(context, tiles, SumStepsKernel{entries, sums});
    inclusive_scan(context, tiles, ItemAt<StepSum>{sums}, JoinSums{}, running);
    index.tiles = running;
  }
  if (entries.offsets.data != nullptr) {
    auto* starts = scratch<int64_t>(context, items.count + 1);
    for_each_tile(context, items.count + 1, LocateItemsKernel{Line(entries, index), starts});
    index.item_starts = starts;
  }
  if (wait) {
    auto* verdict = scratch<Verdict>(context, 1);
    for_each_tile(context, 1,
                  JudgeKernel{Line(entries, index), on_device(context, items), verdict});
    index.verdict = wait_for(context, verdict);
  }
  return index;
}

}  // namespace rle::cuda
