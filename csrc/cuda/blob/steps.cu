// From the steps of an encoding to codes or a bitmask.
#include "cuda/blob/codes.h"
#include "cuda/blob/kernels.h"
#include "cuda/pipeline/predicates.h"
#include "cuda/pipeline/scan.h"

namespace rle::cuda {
namespace {

// Calls visit(entry, step) with the whole warp, in order. Past the tile's end, steps are 0.
template <class Visit>
RLE_DEVICE void for_each_step(const Column& steps, const Tile& tile, const Visit& visit) {
  RLE_UNROLL
  for (int first = 0; first < kEntryTileSize; first += kWarpThreads) {
    const int64_t entry = tile.begin + first + lane_index();
    visit(entry, first + lane_index() < tile.size ? steps.integer(entry) : 0);
  }
}

// The three long counts of a tile share a word.
constexpr int kCountBits = 10;

struct CountLongsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  WarpTiling tiling;
  const blob::Payload* payloads;
  uint32_t* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    const Column steps = payloads[tile.item].entries.steps;
    uint32_t packed_counts = 0;
    for_each_step(steps, tile, [&](int64_t /*entry*/, int64_t step) {
      const auto [past8, past16, past32] = blob::LongCounts::of(step);
      packed_counts +=
          static_cast<uint32_t>(past8 | past16 << kCountBits | past32 << 2 * kCountBits);
    });
    packed_counts = warp_sum(packed_counts);
    if (lane_index() == 0) counts[index] = packed_counts;
  }
};

// The source and the sink of the scan of the tiles' long counts.
struct LongsScan {
  const uint32_t* counts;
  const blob::Payload* payloads;
  int code_width;
  int64_t* running;
  blob::LongCounts* totals;

  RLE_DEVICE blob::LongCounts operator()(int64_t index, const Tile& /*tile*/) const {
    constexpr uint32_t kLow = (1 << kCountBits) - 1;
    return {counts[index] & kLow, counts[index] >> kCountBits & kLow,
            counts[index] >> 2 * kCountBits};
  }
  RLE_DEVICE void operator()(int64_t index, const Tile& tile, const blob::LongCounts& longs) const {
    running[index] =
        longs.at(code_width > 0 ? code_width : width_of(payloads[tile.item].entries.steps.dtype));
    if (totals != nullptr && tile.ends_item) totals[tile.item] = longs;
  }
};

struct NarrowStepsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  WarpTiling tiling;
  Column steps;
  const int64_t* running_longs;
  Entries out;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const int64_t escape = escape_of(width_of(out.steps.dtype));
    int64_t next_long = index > 0 ? running_longs[index - 1] : 0;
    for_each_step(steps, tiling[index], [&](int64_t entry, int64_t step) {
      if (entry < out.capacity) out.steps.set_integer(entry, min_of(step, escape));
      const uint32_t lanes = ballot(step >= escape);
      const int64_t place = next_long + count_earlier_lanes(lanes);
      if (step >= escape && place < out.longs.count) out.longs.column.set_integer(place, step);
      next_long += count_bits(lanes);
    });
  }
};

struct MarkGapsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  IndexedEntries index;
  uint32_t* bitmask;
  int64_t size;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    index.visit_any_steps(tile, [&](int /*step*/, int64_t start, int64_t end) {
      if (start < end && end <= size)
        atomic_or(bitmask + (end - 1) / kWordBits, 1U << (end - 1) % kWordBits);
    });
  }
};

// An encoding's entries, in the form that count_long_steps takes.
const blob::Payload* as_payload(Context& context, const Entries& entries) {
  blob::Payload payload{};
  payload.entries = entries;
  return upload(context, &payload, 1);
}

WarpTiling entry_tiling(Context& context, const Entries& entries) {
  return warp_tiling(context, Items::uniform(1, entries.capacity), kEntryTileSize);
}

}  // namespace

int64_t* count_long_steps(Context& context, const WarpTiling& tiling, const blob::Payload* payloads,
                          int code_width, blob::LongCounts* totals) {
  auto* counts = scratch<uint32_t>(context, tiling.tiles);
  for_each_warp(context, tiling.tiles, CountLongsKernel{tiling, payloads, counts});
  const LongsScan scan{counts, payloads, code_width, scratch<int64_t>(context, tiling.tiles),
                       totals};
  scan_items<blob::LongCounts>(context, tiling, scan, Sum{});
  return scan.running;
}

blob::LongCounts CudaBlobKernels::count_longs(Context& context, const Entries& entries,
                                              const EntryIndex& /*index*/) const {
  if (entries.capacity == 0) return {};
  const Mailbox<blob::LongCounts> totals(context, true);
  count_long_steps(context, entry_tiling(context, entries), as_payload(context, entries), 1,
                   totals.place());
  return totals.wait();
}

void CudaBlobKernels::pack_steps(Context& context, const Entries& entries, const EntryIndex& index,
                                 const blob::Payload& payload) const {
  const WarpTiling tiling = entry_tiling(context, entries);
  if (payload.has_codes()) {
    const int64_t* running = count_long_steps(context, tiling, as_payload(context, entries),
                                              width_of(payload.entries.steps.dtype), nullptr);
    return for_each_warp(context, tiling.tiles,
                         NarrowStepsKernel{tiling, entries.steps, running, payload.entries});
  }
  if (payload.size > 0) fill_bytes(context, payload.bitmask, 0, ceil_div(payload.size, 64) * 8);
  for_each_warp(context, tiling.tiles,
                MarkGapsKernel{with_index(entries, index),
                               reinterpret_cast<uint32_t*>(payload.bitmask), payload.size});
}

}  // namespace rle::cuda
