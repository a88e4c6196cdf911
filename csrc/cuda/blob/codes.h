// Lets the kernels of runs read the codes of blobs. See Note [Narrow steps] in core/runs/entries.h.
#pragma once

#include "cuda/blob/pages.h"
#include "cuda/runs/index.h"

namespace rle::cuda {

// Like PlainSteps, for codes. Each call needs the whole warp.
struct CodeSteps {
  Entries entries;
  // For each tile, the escapes in it and before it. Null if there are no long steps, so that any
  // escape is a fault.
  const int64_t* running_longs;

  struct Cursor {
    LaneNumbers codes;
    int escape;
    LongSteps longs;
    int64_t next_long;
    bool has_escapes;  // True if any lane has an escape.

    RLE_DEVICE int64_t next() {
      const int code = codes.of[0];
      codes.shift_in(0);
      return code == escape ? longs[next_long++] : static_cast<uint32_t>(code);
    }
  };

  RLE_DEVICE Cursor cursor(int tile) const {
    const Dtype dtype = entries.steps.dtype;
    const LaneNumbers codes = dtype == Dtype::kUInt8    ? load<uint8_t>(tile)
                              : dtype == Dtype::kUInt16 ? load<uint16_t>(tile)
                                                        : load<uint32_t>(tile);
    const auto escape = static_cast<int>(escape_of(width_of(dtype)));
    uint32_t lane_escapes = 0;
    RLE_UNROLL
    for (const int code : codes.of) lane_escapes += code == escape ? 1 : 0;
    if (ballot(lane_escapes > 0) == 0) return {codes, escape, entries.longs, 0, false};
    const int64_t before = running_longs != nullptr && tile > 0 ? running_longs[tile - 1] : 0;
    return {codes, escape, entries.longs, before + warp_inclusive_sum(lane_escapes) - lane_escapes,
            true};
  }

  RLE_DEVICE ShortSpans short_spans(int tile) const {
    const Cursor lane_cursor = cursor(tile);
    const bool is_full = int64_t{tile + 1} * kEntryTileSize <= entries.capacity;
    if (!is_full || lane_cursor.has_escapes) {
      return spans_from(lane_cursor, entries.capacity - first_entry_of_lane(tile), entries.coding);
    }
    ShortSpans lane_spans{};
    RLE_UNROLL
    for (const int code : lane_cursor.codes.of)
      lane_spans.take(static_cast<uint32_t>(code), entries.coding);
    return lane_spans;
  }

  template <class Code>
  RLE_DEVICE LaneNumbers load(int tile) const {
    const int64_t first = first_entry_of_lane(tile);
    const auto left = static_cast<int>(min_of<int64_t>(entries.capacity - first, kLaneEntries));
    const Code* lane_codes = hold_global(reinterpret_cast<const Code*>(entries.steps.data) + first);
    LaneNumbers codes;
    RLE_UNROLL
    for (int entry = 0; entry < kLaneEntries; ++entry)
      codes.of[entry] = entry < left ? static_cast<int>(lane_codes[entry]) : 0;
    return codes;
  }
};

// The entries of several blobs, each with an index of its own.
struct CodeIndex {
  WarpTiling tiling;
  const blob::Payload* payloads;
  int64_t* running_longs;
  StepSum* running;
  StepKind* kinds;

  // The index of the blob whose tiles begin at `first`.
  RLE_HOST_DEVICE Indexed<CodeSteps> of(const Entries& entries, int64_t first) const {
    const auto tiles = static_cast<int>(ceil_div(entries.capacity, kEntryTileSize));
    const int64_t* longs = running_longs != nullptr ? running_longs + first : nullptr;
    return {{entries, longs}, running + first, kinds + first, nullptr, tiles};
  }

  // Calls visit(item, its index, the tile within it) with the whole warp.
  template <class Visit>
  RLE_DEVICE void visit(int index, const Visit& visit) const {
    const WarpTile tile = tiling[index];
    const auto item_tile = static_cast<int>(tile.begin / kEntryTileSize);
    visit(tile.item, of(payloads[tile.item].entries, index - item_tile), item_tile);
  }
};

// Returns for each tile how many long steps its item has up to the tile's end. A step is long if it
// reaches the escape of `code_width`, or, if `code_width` is 0, the escape of the steps' own dtype.
// `totals` gets each item's counts, unless it is null.
int64_t* count_long_steps(Context& context, const WarpTiling& tiling, const blob::Payload* payloads,
                          int code_width, blob::LongCounts* totals);

}  // namespace rle::cuda
