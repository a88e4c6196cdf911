// Finds one's way among entries. See Note [Entries] in core/entries.h.
#pragma once

#include "core/run_kernels.h"
#include "cuda/staging.h"

namespace rle::cuda {

// One vector of int32 steps for each thread.
inline constexpr int kThreadEntries = 4;
inline constexpr int kEntryTileSize = kBlockThreads * kThreadEntries;

struct StepSum {
  int64_t total;
  int64_t first_negative;
};

// One thread's entries of a tile. Padding spans nothing.
struct ThreadSpans {
  int64_t first_entry;
  int64_t spans[kThreadEntries];
  StepSum sum;
};

// Entries from `end` on count as padding.
RLE_DEVICE ThreadSpans load_spans(const Entries& entries, int64_t tile, int64_t end) {
  const int64_t first = tile * kEntryTileSize + thread_index() * kThreadEntries;
  const Column& steps = entries.steps;
  const bool packed = steps.dtype == Dtype::kInt32 && steps.stride == 1 &&
                      is_vector_aligned(steps.data) && first + kThreadEntries <= end;
  const Vector vector = packed ? load_vector(&steps.at<int32_t>(first)) : Vector{};

  ThreadSpans mine{first, {}, {0, kNowhere}};
  RLE_UNROLL
  for (int lane = 0; lane < kThreadEntries; ++lane) {
    if (first + lane >= end) continue;
    const int64_t step =
        packed ? static_cast<int32_t>(vector.words[lane]) : steps.integer(first + lane);
    mine.spans[lane] = span_of(step, entries.coding);
    mine.sum.total = saturating_add(mine.sum.total, mine.spans[lane]);
    if (step < 0) mine.sum.first_negative = lesser(mine.sum.first_negative, first + lane);
  }
  return mine;
}

// The entries with their index, as kernels take them.
struct Line {
  Entries entries;
  const StepSum* running;  // Of all tiles up to each.
  const int64_t* item_starts;

  Line(const Entries& all, const EntryIndex& index)
      : entries(all),
        running(static_cast<const StepSum*>(index.tiles)),
        item_starts(index.item_starts) {}

  RLE_HOST_DEVICE int64_t tiles() const { return ceil_div(entries.capacity, kEntryTileSize); }
  RLE_DEVICE int64_t tile_start(int64_t tile) const {
    return tile > 0 ? running[tile - 1].total : 0;
  }

  RLE_DEVICE int64_t item_start(int64_t item) const {
    if (item_starts != nullptr) return item_starts[item];
    return item == 0 ? 0 : tile_start(tiles());
  }

  // The whole block calls visit(entry, start, end) for each entry of a tile that spans anything.
  template <class Visit>
  RLE_DEVICE void visit_tile(int64_t tile, const Visit& visit) const {
    const ThreadSpans mine = load_spans(entries, tile, entries.live());
    int64_t total = 0;
    const int64_t before = block_exclusive_scan(mine.sum.total, int64_t{0}, SaturatingSum{}, total);
    int64_t start = saturating_add(tile_start(tile), before);
    RLE_UNROLL
    for (int lane = 0; lane < kThreadEntries; ++lane) {
      const int64_t end = saturating_add(start, mine.spans[lane]);
      if (start < end) visit(mine.first_entry + lane, start, end);
      start = end;
    }
  }

  // The same for the entries whose spans meet a tile of elements. Places are relative to the tile,
  // and may lie outside it. Returns how many of its elements the entries reach.
  template <class Visit>
  RLE_DEVICE int visit_elements(const Tile& elements, const Visit& visit) const {
    const int64_t begin = saturating_add(item_start(elements.item), elements.begin);
    const int64_t reached =
        clamped<int64_t>(item_start(elements.item + 1) - begin, 0, elements.size);
    const int64_t end_tile = ceil_div(entries.first_entry(elements.item + 1), kEntryTileSize);
    int64_t tile = entries.first_entry(elements.item) / kEntryTileSize;
    for (int64_t next = begin; next < begin + reached; next = tile_start(++tile)) {
      if (tile_start(tile + 1) <= next) {
        tile = last_at_most(tile, end_tile, next, [this](int64_t i) { return tile_start(i); });
      }
      visit_tile(tile, [&](int64_t entry, int64_t start, int64_t end) {
        if (end > begin && start < begin + reached) visit(entry, start - begin, end - begin);
      });
    }
    return static_cast<int>(reached);
  }
};

}  // namespace rle::cuda
