// Finds the entries that cover given elements. See Note [Entries] in core/runs/entries.h.
#pragma once

#include "core/runs/kernels.h"
#include "cuda/staging.h"

namespace rle::cuda {

// A warp takes a tile of entries, and each lane two vectors of its int32 steps.
inline constexpr int kLaneEntries = 8;
inline constexpr int kEntryTileSize = kWarpThreads * kLaneEntries;

// The spans of a tile can be summed in 32 bits if no step is negative or reaches this limit.
inline constexpr uint32_t kLongStep = (1 << 30) / kEntryTileSize;

// What the steps of a tile are like, from the quickest kind to decode to the slowest.
enum class StepKind : uint8_t {
  kSingles,  // Every entry spans one element, so the steps need not be read again.
  kShort,    // No step is negative or long.
  kAny,
};

// In place of a `first_negative` entry, this says that no span is negative, but that some gaps are
// empty.
inline constexpr int64_t kOnlyEmptyGaps = kNowhere - 1;

struct alignas(Vector) StepSum {
  int64_t total;
  int64_t first_negative;
};

struct JoinSums {
  RLE_HOST_DEVICE StepSum operator()(StepSum a, StepSum b) const {
    return {saturating_add(a.total, b.total), min_of(a.first_negative, b.first_negative)};
  }
};

RLE_DEVICE int64_t first_entry_of_lane(int tile) {
  return int64_t{tile} * kEntryTileSize + lane_index() * kLaneEntries;
}

// One number for each entry of a lane.
struct LaneNumbers {
  int of[kLaneEntries];

  // Lets a loop that is not unrolled fill the numbers without their leaving the registers.
  RLE_DEVICE void shift_in(int number) {
    RLE_UNROLL
    for (int entry = 1; entry < kLaneEntries; ++entry) of[entry - 1] = of[entry];
    of[kLaneEntries - 1] = number;
  }
};

struct ShortSpans {
  LaneNumbers spans;   // Only right if no step is negative or long. Padding spans nothing.
  uint32_t step_bits;  // The OR of all steps. At least kLongStep if one is negative or long.

  RLE_DEVICE void take(int64_t step, Coding coding) {
    const auto low = static_cast<uint32_t>(step);
    spans.shift_in(static_cast<int>(low + span_bias(coding)));
    step_bits |= step >> 32 != 0 ? kLongStep : low;
  }
};

// The spans of the cursor's next steps. Those after the first `left` are padding.
template <class Cursor>
RLE_DEVICE ShortSpans spans_from(Cursor cursor, int64_t left, Coding coding) {
  ShortSpans lane_spans{};
  RLE_NO_UNROLL
  for (int entry = 0; entry < kLaneEntries; ++entry) {
    if (entry < left) {
      lane_spans.take(cursor.next(), coding);
    } else {
      lane_spans.spans.shift_in(0);
    }
  }
  return lane_spans;
}

// How a lane reads its steps of a tile. CodeSteps does the same for blobs, and its calls need the
// whole warp.
struct PlainSteps {
  Entries entries;

  struct Cursor {
    const Column& steps;
    int64_t entry;

    RLE_DEVICE int64_t next() { return steps.integer(entry++); }
  };

  RLE_DEVICE Cursor cursor(int tile) const { return {entries.steps, first_entry_of_lane(tile)}; }

  RLE_DEVICE ShortSpans short_spans(int tile) const {
    const Column& steps = entries.steps;
    const int64_t live = entries.live();
    const int64_t first = first_entry_of_lane(tile);
    const bool packed = steps.stride == 1 && is_vector_aligned(steps.data) &&
                        int64_t{tile + 1} * kEntryTileSize <= live;
    ShortSpans lane_spans{};
    if (packed && steps.dtype == Dtype::kInt32) {
      RLE_UNROLL
      for (int entry = 0; entry < kLaneEntries; entry += 4) {
        const Vector vector = load_vector(reinterpret_cast<int32_t*>(steps.data) + first + entry);
        RLE_UNROLL
        for (const uint32_t step : vector.words) lane_spans.take(step, entries.coding);
      }
    } else if (packed && steps.dtype == Dtype::kInt64) {
      RLE_UNROLL
      for (int entry = 0; entry < kLaneEntries; entry += 2) {
        const Vector vector = load_vector(reinterpret_cast<int64_t*>(steps.data) + first + entry);
        lane_spans.take(static_cast<int64_t>(get_lane<uint64_t>(vector, 0)), entries.coding);
        lane_spans.take(static_cast<int64_t>(get_lane<uint64_t>(vector, 1)), entries.coding);
      }
    } else if (steps.dtype == Dtype::kInt32 || steps.dtype == Dtype::kInt64) {
      lane_spans =
          spans_by_words(first, static_cast<int>(clamped<int64_t>(live - first, 0, kLaneEntries)));
    } else {
      lane_spans = spans_from(cursor(tile), live - first, entries.coding);
    }
    return lane_spans;
  }

 private:
  // Unlike a cursor's loads, these overlap. That matters in a small call, whose only tile is not
  // full.
  RLE_DEVICE ShortSpans spans_by_words(int64_t first, int left) const {
    const bool wide = entries.steps.dtype == Dtype::kInt64;
    const int64_t stride = entries.steps.stride * (wide ? 2 : 1);
    const uint32_t* next = reinterpret_cast<const uint32_t*>(entries.steps.data) + first * stride;
    ShortSpans lane_spans{};
    uint32_t high_bits = 0;
    RLE_UNROLL
    for (int entry = 0; entry < kLaneEntries; ++entry, next += stride) {
      const uint32_t low = entry < left ? next[0] : 0;
      high_bits |= entry < left && wide ? next[1] : 0;
      lane_spans.spans.of[entry] =
          entry < left ? static_cast<int>(low + span_bias(entries.coding)) : 0;
      lane_spans.step_bits |= low;
    }
    lane_spans.step_bits |= high_bits != 0 ? kLongStep : 0;
    return lane_spans;
  }
};

// Sums the spans of this lane's entries before `end`, in 64 bits.
template <class Steps>
RLE_DEVICE StepSum sum_any_steps(const Steps& steps, int tile, int64_t end) {
  const int64_t first = first_entry_of_lane(tile);
  auto cursor = steps.cursor(tile);
  StepSum sum{0, kNowhere};
  RLE_NO_UNROLL
  for (int64_t entry = first; entry < min_of(first + kLaneEntries, end); ++entry) {
    const int64_t step = cursor.next();
    const int64_t negative = step < empty_step(steps.entries.coding) ? entry : kOnlyEmptyGaps;
    sum = JoinSums{}(sum, {span_of(step, steps.entries.coding), step < 0 ? negative : kNowhere});
  }
  return sum;
}

// The whole warp sums a tile, and its first lane stores what it found.
template <class Steps>
RLE_DEVICE void sum_tile(const Steps& steps, int tile, StepSum* stored_sum, StepKind* stored_kind) {
  const ShortSpans lane_spans = steps.short_spans(tile);
  uint32_t lane_total = 0;
  RLE_UNROLL
  for (const int span : lane_spans.spans.of) lane_total += span;
  StepSum sum{warp_sum(lane_total), kNowhere};

  const uint32_t step_bits = warp_max(lane_spans.step_bits);
  const uint32_t single_step = 1 - span_bias(steps.entries.coding);
  StepKind kind = step_bits == single_step && sum.total == kEntryTileSize ? StepKind::kSingles
                                                                          : StepKind::kShort;
  if (step_bits >= kLongStep) {
    kind = StepKind::kAny;
    sum = warp_reduce(sum_any_steps(steps, tile, steps.entries.live()), JoinSums{});
  }
  if (lane_index() != 0) return;
  *stored_sum = sum;
  *stored_kind = kind;
}

// Where a lane's entries start and end, relative to an origin that the caller chooses.
struct LaneBorders {
  int start;  // Where the lane's first entry starts.
  LaneNumbers ends;

  // The borders of short spans, in a tile that begins at `tile_start`. Needs the whole warp.
  RLE_DEVICE static LaneBorders of(const LaneNumbers& spans, int tile_start) {
    // Unsigned, as steps that have changed since they were summed may overflow.
    uint32_t ends[kLaneEntries];
    uint32_t lane_total = 0;
    RLE_UNROLL
    for (int entry = 0; entry < kLaneEntries; ++entry) ends[entry] = lane_total += spans.of[entry];
    const uint32_t first = tile_start + warp_inclusive_sum(lane_total) - lane_total;
    LaneBorders lane_borders{static_cast<int>(first), {}};
    RLE_UNROLL
    for (int entry = 0; entry < kLaneEntries; ++entry)
      lane_borders.ends.of[entry] = static_cast<int>(first + ends[entry]);
    return lane_borders;
  }
};

// A tile of entries, and the elements that it is expanded into.
struct Overlap {
  int tile;
  StepKind kind;
  int64_t begin;  // Where the elements begin on the line.
  int size;       // How many of the elements this tile and earlier ones reach.
};

// The entries with their index, as kernels take them. Each call needs the whole warp.
template <class Steps>
struct Indexed : Steps {
  using Steps::entries;
  StepSum* running;  // For each tile, the sum of all tiles up to it.
  StepKind* kinds;
  int64_t* item_starts;  // Only with offsets.
  int tiles;

  RLE_DEVICE int64_t tile_start(int tile) const { return tile > 0 ? running[tile - 1].total : 0; }

  // The tile begins at `start`, and must not be of StepKind::kAny.
  RLE_DEVICE LaneBorders short_borders(int tile, int start) const {
    return LaneBorders::of(this->short_spans(tile).spans, start);
  }

  // Calls visit(0 to 7, start, end) for each of the lane's entries, with their places on the line.
  template <class Visit>
  RLE_DEVICE void visit_any_steps(int tile, const Visit& visit) const {
    const int64_t live = entries.live();
    int64_t span_left = sum_any_steps(*this, tile, live).total;
    const int64_t before =
        shuffle(warp_inclusive_scan(span_left, SaturatingSum{}), lane_index() - 1);
    int64_t start = saturating_add(tile_start(tile), lane_index() > 0 ? before : 0);
    auto cursor = this->cursor(tile);
    const auto steps =
        static_cast<int>(clamped<int64_t>(live - first_entry_of_lane(tile), 0, kLaneEntries));
    RLE_NO_UNROLL
    for (int step = 0; step < kLaneEntries; ++step) {
      // A step that has grown since it was summed must not reach into the next lane's entries.
      const int64_t span =
          step < steps ? min_of(span_of(cursor.next(), entries.coding), span_left) : 0;
      span_left -= span;
      const int64_t end = saturating_add(start, span);
      visit(step, start, end);
      start = end;
    }
  }

  // Calls visit(overlap) for each tile of entries that meets a tile of elements. Returns how many
  // of those elements the item's entries reach.
  template <class Visit>
  RLE_DEVICE int visit_elements(const Tile& elements, const Visit& visit) const {
    int tile = 0;
    int end_tile = tiles;
    int64_t begin = elements.begin;
    int64_t end = 0;
    if (item_starts == nullptr) {
      end = tile_start(end_tile);
    } else {
      tile = static_cast<int>(entries.first_entry(elements.item) / kEntryTileSize);
      end_tile = static_cast<int>(ceil_div(entries.first_entry(elements.item + 1), kEntryTileSize));
      begin = saturating_add(item_starts[elements.item], begin);
      end = item_starts[elements.item + 1];
    }
    const auto reached = static_cast<int>(clamped<int64_t>(end - begin, 0, elements.size));
    RLE_NO_UNROLL
    for (int covered = 0; covered < reached; ++tile) {
      // The first tile must be searched for, and so must a tile that follows tiles which span
      // nothing.
      if (covered == 0 || running[tile].total - begin <= covered) {
        tile = warp_last_at_most(tile, end_tile, begin + covered,
                                 [this](int later) { return running[later - 1].total; });
      }
      covered = static_cast<int>(min_of<int64_t>(running[tile].total - begin, reached));
      visit(Overlap{tile, kinds[tile], begin, covered});
    }
    return reached;
  }

  // Relative to the overlap's first element. A border outside its elements may be clamped.
  RLE_DEVICE LaneBorders borders(const Overlap& overlap) const {
    if (overlap.kind != StepKind::kAny) return short_borders(overlap.tile, start_of(overlap));
    const auto near = [&](int64_t place) {
      return static_cast<int>(clamped<int64_t>(place - overlap.begin, 0, overlap.size + 1));
    };
    LaneBorders lane_borders{};
    visit_any_steps(overlap.tile, [&](int step, int64_t start, int64_t end) {
      if (step == 0) lane_borders.start = near(start);
      lane_borders.ends.shift_in(near(end));
    });
    return lane_borders;
  }

  // Where the first entry begins, for a tile that is not of StepKind::kAny.
  RLE_DEVICE int start_of(const Overlap& overlap) const {
    return static_cast<int>(tile_start(overlap.tile) - overlap.begin);
  }
};

// Copies a count or offsets, which must not change between two reads. See Note [Raced inputs].
struct CopyIntegersKernel {
  Column integers;
  int64_t* copy;

  RLE_DEVICE void operator()(int64_t index) const { copy[index] = integers.integer(index); }
};

using IndexedEntries = Indexed<PlainSteps>;

// One index serves all entries with the same steps, whatever their values.
inline IndexedEntries with_index(const Entries& entries, const EntryIndex& index) {
  IndexedEntries indexed = *static_cast<const IndexedEntries*>(index.tiles);
  indexed.entries = entries;
  return indexed;
}

}  // namespace rle::cuda
