// Step 2: from each tile's count to its place in the output.
#pragma once

#include "cuda/launch.h"

namespace rle::cuda {

// A block takes a tile, and each of its threads one word of the tile's bits.
inline constexpr int kWordBits = 32;
inline constexpr int kTileSize = kBlockThreads * kWordBits;

// How many marks a stretch has, and where its last one is, or -1.
template <class Integer>
struct MarkSummary {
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

// Of all tiles up to one. Places count as if every tile were full, which holds within an item.
using RunningMarks = MarkSummary<int64_t>;

struct WidenMarks {
  const TileMarks* tiles;

  RLE_HOST_DEVICE RunningMarks operator()(int64_t tile) const {
    const TileMarks marks = tiles[tile];
    return {marks.count, marks.count > 0 ? tile * kTileSize + marks.last : -1};
  }
};

inline const RunningMarks* scan_tiles(Context& context, const TileMarks* tiles, int64_t count) {
  auto* running = scratch<RunningMarks>(context, count);
  inclusive_scan(context, count, WidenMarks{tiles}, JoinMarks{}, running);
  return running;
}

RLE_DEVICE RunningMarks marks_before(const RunningMarks* running, int64_t tile) {
  return tile > 0 ? running[tile - 1] : RunningMarks{0, -1};
}

}  // namespace rle::cuda
