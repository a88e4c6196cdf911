// Step 2: from a summary of each tile to the summary of all tiles up to it.
#pragma once

#include <bit>

#include "core/items.h"
#include "core/runs/ragged.h"
#include "cuda/scan.h"

namespace rle::cuda {

template <class Summary>
struct ItemSummary {
  int item;  // Or -1 for no tiles at all.
  Summary summary;
};

// A scan that starts anew with each item. It takes source(index, tile), and calls sink(index, tile,
// the summary of the item's tiles up to that one).
template <class Summary, class Steps, class Combine>
struct ItemScan {
  using OfItem = ItemSummary<Summary>;

  struct Tiles {
    Tiling tiling;
    Steps steps;

    RLE_DEVICE OfItem operator()(int64_t index) const {
      const Tile tile = find(index);
      return {static_cast<int>(tile.item), steps(index, tile)};
    }
    RLE_DEVICE void operator()(int64_t index, const OfItem& running) const {
      steps(index, tiling.tile_in(running.item, within_part(index)), running.summary);
    }

   private:
    // See run_scan for parts. A scan has few of them, so this loop is short.
    RLE_DEVICE int64_t within_part(int64_t index) const {
      while (index >= tiling.tiles) index -= tiling.tiles;
      return index;
    }
    RLE_DEVICE Tile find(int64_t index) const { return tiling.tile(within_part(index)); }
  };

  struct Join {
    Combine combine;

    RLE_DEVICE OfItem operator()(const OfItem& a, const OfItem& b) const {
      if (b.item < 0) return a;
      return {b.item, a.item == b.item ? combine(a.summary, b.summary) : b.summary};
    }
  };
};

// `steps` is both the source and the sink.
template <class Summary, class Steps, class Combine>
void scan_items(Context& context, const Tiling& tiling, Steps steps, Combine combine,
                int parts = 1) {
  using Scanner = ItemScan<Summary, Steps, Combine>;
  const typename Scanner::Tiles tiles{tiling, steps};
  run_scan(context,
           Scan{tiling.tiles, tiles, typename Scanner::Join{combine}, tiles,
                typename Scanner::OfItem{-1, Summary{}}},
           parts);
}

// How many marks a stretch has, and where its last one is, or -1.
template <class Integer>
struct alignas(2 * sizeof(Integer)) MarkSummary {
  Integer count;
  Integer last;
};

struct JoinMarks {
  template <class Integer>
  RLE_HOST_DEVICE MarkSummary<Integer> operator()(MarkSummary<Integer> a,
                                                  MarkSummary<Integer> b) const {
    return {a.count + b.count, max_of(a.last, b.last)};
  }
};

using TileMarks = MarkSummary<int32_t>;

// An inclusive prefix over tiles. Positions count as if every tile were full, so the distance
// between two positions is right within an item.
using RunningMarks = MarkSummary<int64_t>;

struct WidenMarks {
  const TileMarks* tiles;
  int tile_size;

  RLE_HOST_DEVICE RunningMarks operator()(int64_t tile) const {
    const TileMarks marks = tiles[tile];
    return {marks.count, marks.count > 0 ? tile * tile_size + marks.last : -1};
  }
};

// What the host waits for: the count, and the inputs on the device that the host must check.
struct MarkReport {
  int64_t count;
  double threshold;
  RaggedFaults ragged;
};

struct KeepMarks {
  RunningMarks* running;
  int64_t last_tile;
  MarkReport* report;  // Or null.

  RLE_HOST_DEVICE void operator()(int64_t tile, RunningMarks marks) const {
    running[tile] = marks;
    if (tile == last_tile && report != nullptr) report->count = marks.count;
  }
};

RLE_DEVICE RunningMarks marks_before(const RunningMarks* running, int64_t tile) {
  return tile > 0 ? running[tile - 1] : RunningMarks{0, -1};
}

// The scanned marks of all tiles. Many tiles are cut into ranges that are scanned side by side.
// Readers then add the marks of the earlier ranges, which saves a launch that would do so.
struct ScannedMarks {
  const RunningMarks* in_range;
  const RunningMarks* ranges = nullptr;
  uint32_t range_shift = 30;  // A call has fewer tiles, so by default there is one range.

  // `tile` may be one past the last.
  RLE_DEVICE RunningMarks before(uint32_t tile) const {
    return JoinMarks{}(marks_before(ranges, tile >> range_shift), before_in_range(tile));
  }

  RLE_DEVICE int count_of(uint32_t tile) const {
    return static_cast<int>(in_range[tile].count - before_in_range(tile).count);
  }

 private:
  RLE_DEVICE RunningMarks before_in_range(uint32_t tile) const {
    return tile % (1U << range_shift) > 0 ? in_range[tile - 1] : RunningMarks{0, -1};
  }
};

// A block scans a range of tiles.
struct ScanRangesKernel : WholeBlocks<NoShared> {
  using Shared = NoShared;
  Scan<RunningMarks, WidenMarks, JoinMarks, StoreAt<RunningMarks>> scan;
  int64_t range;
  RunningMarks* totals;

  RLE_DEVICE void operator()(Shared& /*shared*/) const {
    const int64_t begin = block_index() * range;
    const RunningMarks total =
        scan.in_block<kThreads>(begin, min_of(begin + range, scan.count), scan.identity, true);
    if (thread_index() == 0) totals[block_index()] = total;
  }

  int64_t blocks() const { return ceil_div(scan.count, range); }
};

inline constexpr RunningMarks kNoMarks{0, -1};

// There are no more ranges than a block has threads, so the last block always scans their totals.
inline ScannedMarks scan_in_ranges(Context& context, const Tiling& tiling, const TileMarks* tiles,
                                   RunningMarks* running, MarkReport* report) {
  const uint64_t range = std::bit_ceil(
      static_cast<uint64_t>(max_of<int64_t>(ceil_div(tiling.tiles, kBlockThreads), kStripItems)));
  auto* totals = scratch<RunningMarks>(context, 2 * int64_t{kBlockThreads});
  RunningMarks* ranges = totals + kBlockThreads;
  const ScanRangesKernel kernel{{},
                                {tiling.tiles, {tiles, tiling.tile_size}, {}, {running}, kNoMarks},
                                static_cast<int64_t>(range),
                                totals};
  launch_and_scan_few(context, kernel,
                      Scan{kernel.blocks(), ItemAt<RunningMarks>{totals}, JoinMarks{},
                           KeepMarks{ranges, kernel.blocks() - 1, report}, kNoMarks});
  return {running, ranges, static_cast<uint32_t>(std::countr_zero(range))};
}

// Launches `mask`, which writes `tiles`, and then scans the tiles.
template <class Mask>
ScannedMarks launch_and_scan_marks(Context& context, const Mask& mask, const Tiling& tiling,
                                   const TileMarks* tiles, MarkReport* report) {
  auto* running = scratch<RunningMarks>(context, tiling.tiles);
  const Scan all{tiling.tiles, WidenMarks{tiles, tiling.tile_size}, JoinMarks{},
                 KeepMarks{running, tiling.tiles - 1, report}, kNoMarks};
  if (launch_and_scan_few(context, mask, all)) return {running};
  return scan_in_ranges(context, tiling, tiles, running, report);
}

}  // namespace rle::cuda
