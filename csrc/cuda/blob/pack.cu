// Tensors and deltas on the pipeline: the launches, and a sink for blobs.
#include <algorithm>
#include <memory>

#include "core/blob/predictors.h"
#include "core/errors.h"
#include "cuda/blob/kernels.h"
#include "cuda/blob/mask_stats.h"
#include "cuda/pipeline/scatter.h"

namespace rle::cuda {
namespace {

// Writes steps as codes. See Note [Narrow steps].
struct CodeSink {
  using Step = int64_t;
  char* codes;
  int width;

  RLE_DEVICE CodeSink from(int entry) const {
    return {hold_global(codes + int64_t{entry} * width), width};
  }
  RLE_DEVICE void set(int entry, Step step) const {
    const auto code = static_cast<uint32_t>(min_of(step, escape_of(width)));
    if (width == 1) reinterpret_cast<uint8_t*>(codes)[entry] = static_cast<uint8_t>(code);
    if (width == 2) reinterpret_cast<uint16_t*>(codes)[entry] = static_cast<uint16_t>(code);
    if (width == 4) reinterpret_cast<uint32_t*>(codes)[entry] = code;
  }
  RLE_DEVICE uintptr_t place() const { return 0; }
};

// A bitmask tells the positions, so the compiler drops all work on steps.
template <class T>
struct NoSteps {
  using Step = int;
  const T* values;

  RLE_DEVICE NoSteps from(int entry) const { return {values + entry}; }
  RLE_DEVICE void set(int /*entry*/, Step /*step*/) const {}
  RLE_DEVICE uintptr_t place() const { return reinterpret_cast<uintptr_t>(values) / sizeof(T); }
};

// The values of a blob: bools as 0 or 1, and with Predictor::kBase their distances from the base.
template <class T, class Memory>
struct BlobValues {
  bool bools;
  bool predicts;
  const Memory& base;

  RLE_DEVICE T operator()(int position, T element) const {
    if (sizeof(T) == 1 && bools) element = as_bools(element);
    if constexpr (sizeof(T) <= 8) {
      if (predicts) blob::FromBase<T>{blob::Direction::kEncode}(base[position], element);
    }
    return element;
  }
};

// A warp takes a tile.
template <class T, bool kPacked>
struct PackKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kPacked ? 48 : 128);
  union Shared {
    uint32_t words[kBlobTileWords];
    Positions<kChunkSize> positions;
  };

  MaskedTiles masked;
  const blob::Payload* payloads;

  RLE_DEVICE const RunningSummary* running_of(const blob::Payload& payload) const {
    return masked.running + payload.marking() * masked.tiling.tiles;
  }

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = masked.tiling[index];
    const blob::Payload& payload = payloads[tile.item];
    if (payload.method == blob::Method::kRaw) return;
    const RunningSummary* running = running_of(payload) + index;
    const RunningSummary before = tile.begin > 0 ? running[-1] : RunningSummary{};
    const auto count = static_cast<int>(running->count - before.count);
    const Record record = masked.records.of(masked.tiling, tile, count);
    const int64_t previous = (before.count > 0 ? before.last : -1) - tile.begin;
    const int width = payload.has_codes() ? width_of(payload.entries.steps.dtype) : 0;

    if (width == 0 || before.longs(width) < running->longs(width)) {
      recall_words(record, count, tile.size, shared.words);
      if (width == 0) {
        write_bitmask(payload.bitmask, tile, [&](int word) { return shared.words[word]; });
      } else {
        write_long_steps(shared.words, tile.size, previous, payload.entries, before.longs(width));
      }
    }
    if (count == 0) return;
    sync_warp();
    T* values = &payload.entries.values.at<T>(before.count);
    const bool predicts = payload.predictor == blob::Predictor::kBase;
    const Memory base(masked.bases, tile);
    const auto scatter = [&](bool uses_base) {
      return TileScatter<T, Memory, BlobValues<T, Memory>>{
          record,
          {masked.tensors, tile},
          tile.size,
          count,
          previous,
          span_bias(payload.entries.coding),
          {masked.tensors.operand.bools, uses_base, base}};
    };
    constexpr int kLoads = kPacked ? min_of<int>(32 / sizeof(T), 8) : 2;
    if (width == 0) {
      scatter(false).template run<kLoads>(shared.positions, values, NoSteps<T>{values});
    } else {
      const CodeSink codes{payload.entries.steps.data + before.count * width, width};
      scatter(predicts).template run<kPacked && sizeof(T) < 8 ? 2 : 1>(shared.positions, values,
                                                                       codes);
    }
  }

  // Covers only the values, and is valid only for a single item.
  RLE_DEVICE Written written(int first, int last) const {
    const RunningSummary* running = running_of(*payloads);
    const T* values = &payloads->entries.values.at<T>(0);
    return {payloads->sums,
            reinterpret_cast<const char*>(values + (first > 0 ? running[first - 1].count : 0)),
            reinterpret_cast<const char*>(values + running[last].count)};
  }

  // `earlier` is the position of the mark before the tile.
  RLE_DEVICE static void write_long_steps(const uint32_t* words, int size, int64_t earlier,
                                          const Entries& out, int64_t next) {
    const int64_t escape = escape_of(width_of(out.steps.dtype));
    for_each_first_mark(words, size, [&](int position, int previous) {
      const int64_t step = position - (previous >= 0 ? previous : earlier) - span_bias(out.coding);
      const bool is_long = position >= 0 && step >= escape;
      const uint32_t lanes = ballot(is_long);
      if (is_long) out.longs.column.set_integer(next + count_earlier_lanes(lanes), step);
      next += count_bits(lanes);
    });
  }
};

// Calls `body.operator()<T, kBools>()`.
template <class Body>
void with_elements(const blob::Batch& batch, const Body& body) {
  if (batch.dtype() == Dtype::kBool) return body.template operator()<uint8_t, true>();
  with_width(batch.width(), [&]<class T>() { body.template operator()<T, false>(); });
}

// The result of gather_stats, as the host keeps it.
struct MaskState : MaskedTiles {
  bool packed;
  // Some records were redone, so MaskStats::lacks no longer describes them.
  mutable bool is_redone;
};

void mask_tensor_tiles(Context& context, const blob::Batch& tensors, const MaskState& masked,
                       blob::MaskStats* item_stats, const blob::Payload* payloads,
                       uint32_t* changed) {
  const Bits128 flag_bit = blob::flag_bit_of(tensors.dtype());
  with_elements(tensors, [&]<class T, bool kBools>() {
    with_packing(masked.packed, [&]<bool kPacked>() {
      for_each_warp(
          context, masked.tiling.tiles,
          MaskStatsKernel<T, kBools, kPacked>{masked, flag_bit, item_stats, payloads, changed});
    });
  });
}

void mask_delta_tiles(Context& context, const blob::Batch& tensors, const MaskState& masked,
                      blob::MaskStats* item_stats) {
  with_elements(tensors, [&]<class T, bool kBools>() {
    with_packing(masked.packed, [&]<bool kPacked>() {
      constexpr Predicate kDiffers = kBools ? Predicate::kBoolDiffers : Predicate::kDiffers;
      for_each_warp(context, masked.tiling.tiles,
                    DeltaStatsKernel<kDiffers, T, kPacked>{masked, item_stats});
    });
  });
}

}  // namespace

const void* CudaBlobKernels::gather_stats(Context& context, const blob::Batch& tensors,
                                          const blob::Batch* bases,
                                          blob::MaskStats* item_stats) const {
  const auto suits_vectors = [](const blob::Batch& batch) {
    return is_packed(batch.items(), batch.operand(), batch.width());
  };
  const WarpTiling tiling = warp_tiling(context, tensors.items(), kBlobTileSize);
  const Tensors device_tensors = strided_on_device(context, tensors);
  const int markings = bases != nullptr ? 1 : blob::kMarkings;
  const auto masked = std::make_shared<MaskState>(MaskState{
      {tiling, device_tensors,
       bases != nullptr ? strided_on_device(context, *bases) : device_tensors,
       Records::allocate(context, tensors.items(), tensors.width()),
       scratch<TileSummaries>(context, tiling.tiles), scratch<blob::Marking>(context, tiling.tiles),
       scratch<RunningSummary>(context, markings * tiling.tiles)},
      suits_vectors(tensors) && (bases == nullptr || suits_vectors(*bases)),
      false});
  context.keep(masked);
  if (bases != nullptr) {
    mask_delta_tiles(context, tensors, *masked, item_stats);
  } else {
    mask_tensor_tiles(context, tensors, *masked, item_stats, nullptr, nullptr);
  }
  const SummaryScan scan{masked->summaries, tiling.tiles, masked->running, item_stats};
  scan_items<MarkedSummary>(context, tiling, scan, scan, markings);
  return static_cast<const MaskedTiles*>(masked.get());
}

void CudaBlobKernels::pack(Context& context, const blob::Batch& tensors, const blob::Batch* bases,
                           const void* mask_result, std::span<const blob::Payload> payloads) const {
  const auto& masked = static_cast<const MaskState&>(*static_cast<const MaskedTiles*>(mask_result));
  const blob::Payload* table = upload(context, payloads.data(), std::ssize(payloads));
  const auto lacks_marks = [](const blob::Payload& payload) {
    return payload.method != blob::Method::kRaw && !payload.is_kept;
  };
  const auto has_flags = [](const blob::Payload& payload) { return payload.flags != nullptr; };
  masked.is_redone |= bases == nullptr && std::ranges::any_of(payloads, lacks_marks);
  if (masked.is_redone) {
    // Marks that have changed would not fit the blob, so the host must know before they are packed.
    auto* changed = blob::zeroed_scratch<uint32_t>(*this, context, 1);
    mask_tensor_tiles(context, tensors, masked, nullptr, table, changed);
    if (blob::fetch_array(*this, context, changed, 1)[0] != 0) input_changed();
  } else if (std::ranges::any_of(payloads, has_flags)) {
    mask_tensor_tiles(context, tensors, masked, nullptr, table, nullptr);
  }
  with_width(tensors.width(), [&]<class T>() {
    with_packing(masked.packed, [&]<bool kPacked>() {
      using Kernel = PackKernel<T, kPacked>;
      job_of(context, ThenSumPages<Kernel>{warp_tasks(masked.tiling.tiles, Kernel{masked, table}),
                                           payloads[0].sums.done != nullptr})();
    });
  });
}

}  // namespace rle::cuda
