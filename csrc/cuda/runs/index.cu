// Sums and checks the steps.
#include <memory>

#include "cuda/runs/index.h"
#include "cuda/runs/kernels.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

// The first bad offset and the first bad item that one warp found, or kNowhere.
struct ItemFaults {
  int64_t offset;
  int64_t item;
  int64_t item_span;
};

constexpr int kMaxCheckingWarps = 128;

// What the host waits for.
struct IndexReport {
  StepSum sum;
  int64_t count;
  ItemFaults faults[kMaxCheckingWarps];
};

struct SumStepsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  PlainSteps steps;
  StepSum* sums;
  StepKind* kinds;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    sum_tile(steps, tile, sums + tile, kinds + tile);
  }
};

struct KeepSums {
  StepSum* running;
  int64_t last_tile;
  IndexReport* report;  // Or null.

  RLE_HOST_DEVICE void operator()(int64_t tile, StepSum sum) const {
    running[tile] = sum;
    if (tile == last_tile && report != nullptr) report->sum = sum;
  }
};

struct LocateItemsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  IndexedEntries index;  // This kernel fills its offsets.
  Column given_offsets;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t item) const {
    const int64_t offset = shuffle(given_offsets.integer(item), 0);
    const int64_t live = index.entries.live();
    const auto entry = clamped<int64_t>(offset, 0, live);
    const auto tile = static_cast<int>(entry / kEntryTileSize);
    const auto earlier = static_cast<int>(entry % kEntryTileSize);
    int64_t within = 0;
    if (entry == live) {
      within = kInt64Max;
    } else if (earlier > 0 && index.kinds[tile] == StepKind::kAny) {
      within = warp_reduce(sum_any_steps(index, tile, entry).total, SaturatingSum{});
    } else if (earlier > 0) {
      const LaneNumbers spans = index.short_spans(tile).spans;
      uint32_t lane_total = 0;
      RLE_UNROLL
      for (int step = 0; step < kLaneEntries; ++step) {
        lane_total += lane_index() * kLaneEntries + step < earlier ? spans.of[step] : 0;
      }
      within = warp_sum(lane_total);
    }
    if (lane_index() != 0) return;
    index.entries.offsets.at<int64_t>(item) = offset;
    // Even if the steps have changed since they were summed, the item begins within its tile.
    index.item_starts[item] = min_of(saturating_add(index.tile_start(tile), within),
                                     index.tile_start(earlier > 0 ? tile + 1 : tile));
  }
};

struct CheckItemsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  IndexedEntries index;
  Items items;
  int64_t warps;
  IndexReport* report;

  RLE_DEVICE int64_t span(int64_t item) const {
    return index.item_starts[item + 1] - index.item_starts[item];
  }

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t warp) const {
    int64_t bad_offset = kNowhere;
    int64_t bad_item = kNowhere;
    RLE_NO_UNROLL
    for (int64_t item = warp * kWarpThreads + lane_index(); item <= items.count;
         item += warps * kWarpThreads) {
      if (!offset_fits(index.entries, items.count, item)) bad_offset = min_of(bad_offset, item);
      if (item < items.count && !span_fits(index.entries.coding, span(item), items, item)) {
        bad_item = min_of(bad_item, item);
      }
    }
    bad_offset = warp_reduce(bad_offset, Least{});
    bad_item = warp_reduce(bad_item, Least{});
    if (lane_index() != 0) return;
    report->faults[warp] = {bad_offset, bad_item, bad_item != kNowhere ? span(bad_item) : 0};
  }
};

using SumScan = Scan<StepSum, ItemAt<StepSum>, JoinSums, KeepSums>;

// Sums all tiles, and copies and reports the count even if there are none.
struct SumTiles : WarpTasks<SumStepsKernel> {
  int64_t* count;       // Or null.
  IndexReport* report;  // Or null.

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): launches take it by value.
  RLE_DEVICE void operator()(Shared& shared) const {
    if (block_index() == 0 && thread_index() == 0) {
      const int64_t input_count = kernel.steps.entries.given_count();
      if (count != nullptr) *count = input_count;
      if (report != nullptr) report->count = input_count;
    }
    WarpTasks::operator()(shared);
  }
};

// For a batch of few items, the last block does all that follows the sums.
constexpr int kFewItems = 32;

struct SmallBatchKernel {
  using Shared = SumTiles::Shared;
  static constexpr int kThreads = tuning::kThreads;
  static constexpr int kResidentThreads = 2 * kBlockThreads;

  SumTiles sum;
  BlockCounter counter;
  SumScan scan;
  LocateItemsKernel locate;
  int offsets;
  CheckItemsKernel check;

  RLE_DEVICE void operator()(Shared& shared) const {
    sum(shared);
    if (!counter.is_last()) return;
    scan.in_block<kThreads>(0, scan.count, scan.identity, true);
    sync_block();
    NoShared none;
    RLE_NO_UNROLL
    for (int item = warp_index(); item < offsets; item += kBlockWarps) locate(none, item);
    sync_block();
    if (warp_index() < check.warps) check(none, warp_index());
  }
};

Validation validation_of(const IndexReport& report, const Entries& entries, const Items& items,
                         int64_t warps) {
  const StepSum sum = entries.capacity > 0 ? report.sum : StepSum{0, kNowhere};
  const bool has_empty_gaps = sum.first_negative == kOnlyEmptyGaps;
  Validation validation{report.count, sum.total, has_empty_gaps ? kNowhere : sum.first_negative,
                        has_empty_gaps};
  if (warps == 0 && items.count > 0 && !span_fits(entries.coding, validation.total, items, 0)) {
    validation.bad_item = 0;
    validation.bad_item_span = validation.total;
  }
  for (const ItemFaults& faults : std::span(report.faults, warps)) {
    validation.bad_offset = min_of(validation.bad_offset, faults.offset);
    if (faults.item >= validation.bad_item) continue;
    validation.bad_item = faults.item;
    validation.bad_item_span = faults.item_span;
  }
  return validation;
}

}  // namespace

EntryIndex CudaRunKernels::index(Context& context, Entries& entries, const Items& items,
                                 bool check) const {
  const Mailbox<IndexReport> mailbox(context, check);
  IndexReport* report = mailbox.place();
  const int64_t tiles = ceil_div(entries.capacity, kEntryTileSize);
  const int64_t offsets = entries.offsets.data != nullptr ? items.count + 1 : 0;
  auto* sums = scratch<StepSum>(context, tiles);
  Entries input = entries;
  auto* count = input.count.data != nullptr ? scratch<int64_t>(context, 1) : nullptr;
  entries.count = {reinterpret_cast<char*>(count)};
  // SumTiles can copy the count as it runs. But a check holds only if all tiles have seen the same
  // count, so a checked call copies it first.
  if (check && count != nullptr) {
    for_each_index(context, 1, CopyIntegersKernel{input.count, std::exchange(count, nullptr)});
    input.count = entries.count;
  }
  if (offsets > 0) entries.offsets = {reinterpret_cast<char*>(scratch<int64_t>(context, offsets))};
  const IndexedEntries index{{entries},
                             scratch<StepSum>(context, tiles),
                             scratch<StepKind>(context, tiles),
                             offsets > 0 ? scratch<int64_t>(context, offsets) : nullptr,
                             static_cast<int>(tiles)};

  const SumScan scan{tiles, {sums}, {}, {index.running, tiles - 1, report}, {0, kNowhere}};
  const SumTiles sum{warp_tasks(tiles, SumStepsKernel{{input}, sums, index.kinds}), count, report};
  const LocateItemsKernel locate{index, input.offsets};
  const int64_t warps =
      check ? min_of<int64_t>(ceil_div(offsets, kWarpThreads), kMaxCheckingWarps) : 0;
  const CheckItemsKernel checker{index, warps > 0 ? on_device(context, items) : Items{}, warps,
                                 report};
  if (offsets > 0 && items.count <= kFewItems && tiles <= kStripItems) {
    const int64_t blocks = max_of<int64_t>(sum.blocks(), 1);
    launch(context, blocks,
           SmallBatchKernel{sum, BlockCounter(context, blocks), scan, locate,
                            static_cast<int>(offsets), checker});
  } else {
    launch_and_scan(context, sum, scan);
    for_each_warp(context, offsets, locate);
    for_each_warp(context, warps, checker);
  }

  const auto kept = std::make_shared<IndexedEntries>(index);
  context.keep(kept);
  EntryIndex result{kept.get(), index.item_starts, {}};
  if (check) result.fetch = [=] { return validation_of(mailbox.wait(), entries, items, warps); };
  return result;
}

}  // namespace rle::cuda
