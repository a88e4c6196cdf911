// Step 2: from a summary of each tile to the summary of all tiles up to it.
#pragma once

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
    // See run_scan for parts, of which there are few.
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
  using Own = ItemScan<Summary, Steps, Combine>;
  const typename Own::Tiles tiles{tiling, steps};
  run_scan(context,
           Scan{tiling.tiles, tiles, typename Own::Join{combine}, tiles,
                typename Own::OfItem{-1, Summary{}}},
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

// What the host waits for. What it must check of the inputs on the device comes back too.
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

inline auto mark_scan(const Tiling& tiling, const TileMarks* tiles, RunningMarks* running,
                      MarkReport* report) {
  return Scan{tiling.tiles, WidenMarks{tiles, tiling.tile_size}, JoinMarks{},
              KeepMarks{running, tiling.tiles - 1, report}, RunningMarks{0, -1}};
}

RLE_DEVICE RunningMarks marks_before(const RunningMarks* running, int64_t tile) {
  return tile > 0 ? running[tile - 1] : RunningMarks{0, -1};
}

}  // namespace rle::cuda
