// Step 2: from a summary of each tile to the summary of all tiles up to it.
#pragma once

#include "core/items.h"
#include "cuda/launch.h"

namespace rle::cuda {

// The arguments of inclusive_scan.
template <class Source, class Combine, class Sink>
struct TileScan {
  int64_t tiles;
  Source source;
  Combine combine;
  Sink sink;

  // Few tiles are summarised by a single block, which then scans them without another launch.
  RLE_HOST_DEVICE bool fits_one_block() const { return tiles <= tuning::kOneBlockTiles; }

  // That block calls this when its warps have written their summaries.
  RLE_DEVICE void run_in_block() const {
    sync_block();
    if (thread_index() >= kWarpThreads) return;
    const auto count = static_cast<int>(tiles);
    decltype(source(0)) earlier{};
    RLE_NO_UNROLL
    for (int first = 0; first < count; first += kWarpThreads) {
      const int tile = first + lane_index();
      auto running = warp_inclusive_scan(source(lesser(tile, count - 1)), combine);
      if (first > 0) running = combine(earlier, running);
      if (tile < count) sink(tile, running);
      earlier = shuffle(running, kWarpThreads - 1);
    }
  }

  void run(Context& context) const { inclusive_scan(context, tiles, source, combine, sink); }
};

// Not nested in ItemScan: nvcc would then mistake this namespace for CUB's own `rle`.
template <class Summary>
struct ItemSummary {
  int64_t item;
  Summary summary;
};

// A scan that starts anew with each item. It takes source(index, tile), and calls sink(index, tile,
// the summary of the item's tiles up to that one).
template <class Source, class Combine, class Sink>
struct ItemScan {
  using OfItem = ItemSummary<std::invoke_result_t<Source, int64_t, Tile>>;

  Tiling tiling;
  Source source;
  Combine combine;
  Sink sink;

  RLE_HOST_DEVICE OfItem operator()(int64_t index) const {
    const Tile tile = tiling.tile(index);
    return {tile.item, source(index, tile)};
  }
  RLE_HOST_DEVICE OfItem operator()(const OfItem& a, const OfItem& b) const {
    return {b.item, a.item == b.item ? combine(a.summary, b.summary) : b.summary};
  }
  RLE_HOST_DEVICE void operator()(int64_t index, const OfItem& running) const {
    sink(index, tiling.tile(index), running.summary);
  }
};

template <class Source, class Combine, class Sink>
void scan_items(Context& context, const Tiling& tiling, Source source, Combine combine, Sink sink) {
  const ItemScan<Source, Combine, Sink> scan{tiling, source, combine, sink};
  if (tiling.tiles > 0) inclusive_scan(context, tiling.tiles, scan, scan, scan);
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
    return {a.count + b.count, greater(a.last, b.last)};
  }
};

using TileMarks = MarkSummary<int32_t>;

// An inclusive prefix over tiles. Positions count as if every tile were full, so the distance
// between two is right within an item.
using RunningMarks = MarkSummary<int64_t>;

struct WidenMarks {
  const TileMarks* tiles;
  int tile_size;

  RLE_HOST_DEVICE RunningMarks operator()(int64_t tile) const {
    const TileMarks marks = tiles[tile];
    return {marks.count, marks.count > 0 ? tile * tile_size + marks.last : -1};
  }
};

// What the host waits for. A threshold on the device comes back too, so that it can be checked.
struct MarkReport {
  int64_t count;
  double threshold;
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

using MarkScan = TileScan<WidenMarks, JoinMarks, KeepMarks>;

RLE_DEVICE RunningMarks marks_before(const RunningMarks* running, int64_t tile) {
  return tile > 0 ? running[tile - 1] : RunningMarks{0, -1};
}

}  // namespace rle::cuda
