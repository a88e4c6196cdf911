// The predictors of version 2.
#include "core/blob/predictors.h"
#include "cuda/blob/kernels.h"
#include "cuda/blob/located.h"
#include "cuda/runs/update.h"

namespace rle::cuda {
namespace {

template <class T>
struct ThirdValueKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  WarpTiling tiling;
  Tensors tensors;
  blob::MaskStats* item_stats;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    blob::MaskStats& stats = item_stats[tile.item];
    const blob::Summary& ends = stats.summaries[blob::kRunEnd];
    // Other warps may be setting the word, so the lanes must agree on what they saw.
    if (ends.count <= 2 || ballot(stats.third_values != 0) != 0) return;
    const ItemView view = tensors.operand.view(tiling.items, tile.item);
    const T lane_value =
        *reinterpret_cast<T*>(element_at(view, ends.first + lane_index() % 2, sizeof(T)));
    const T first = shuffle(lane_value, 0);
    const T second = shuffle(lane_value, 1);
    bool has_third = false;
    for_each_page<T>(tile, [&](const WarpTile& page, int /*start*/) {
      if (ballot(has_third) != 0) return;
      read_page<T>(tensors, StridedTile<T>(tensors, page), page, [&](int at, const Vector& vector) {
        RLE_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          const T element = get_lane<T>(vector, lane);
          has_third |= at + lane < page.size && !(element == first) && !(element == second);
        }
      });
    });
    if (ballot(has_third) != 0 && lane_index() == 0) stats.third_values = 1;
  }
};

struct FromBaseKernel {
  using Shared = Targets;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  CodeIndex codes;
  Operand bases;
  blob::Direction direction;

  RLE_DEVICE void operator()(Shared& targets, int index) const {
    codes.visit(index, [&](int64_t item, const Indexed<CodeSteps>& item_codes, int tile) {
      const blob::Payload& payload = codes.payloads[item];
      if (payload.predictor != blob::Predictor::kBase) return;
      targets.find_in_item(item_codes, tile, bases.view({}, item), payload.size);
      with_width(width_of(item_codes.entries.values.dtype), [&]<class T>() {
        if constexpr (sizeof(T) <= 8)
          targets.apply(blob::FromBase<T>{direction}, item_codes.entries.values, tile);
      });
    });
  }
};

// A block copies a group to shared memory, where its first thread does the serial work.
template <class T>
struct RowsKernel {
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  struct Shared {
    T values[blob::kRowGroupSize];
    uint32_t lengths[blob::kRowGroupSize];
    uint8_t moves[blob::kRowGroupSize];
  };

  Tiling groups;
  const blob::Payload* payloads;
  blob::Direction direction;
  uint64_t* faults;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile group = groups.tile(index);
    const blob::Payload& payload = payloads[group.item];
    const bool encodes = direction == blob::Direction::kEncode;
    for (int run = thread_index(); run < group.size; run += kBlockThreads) {
      const int64_t entry = group.begin + run;
      shared.values[run] = payload.entries.values.at<T>(entry);
      shared.lengths[run] = static_cast<uint32_t>(payload.entries.steps.integer(entry));
      shared.moves[run] = encodes ? 0 : payload.moves[entry];
    }
    sync_block();
    const blob::RowGroup runs(payload, group.size, shared.values, shared.lengths, shared.moves);
    if (thread_index() == 0 && encodes) runs.find_moves();
    if (thread_index() == 0 && !encodes && !runs.follow_moves()) faults[group.item] = 1;
    sync_block();
    for (int run = thread_index(); run < group.size; run += kBlockThreads) {
      const int64_t entry = group.begin + run;
      if (encodes) runs.clear_if_moved(run);
      payload.entries.values.at<T>(entry) = shared.values[run];
      payload.entries.steps.set_integer(entry, shared.lengths[run]);
      payload.moves[entry] = shared.moves[run];
    }
  }
};

template <class T>
struct AlternateKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  WarpTiling tiling;
  const blob::Payload* payloads;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    T* values = hold_global(reinterpret_cast<T*>(payloads[tile.item].entries.values.data));
    const T lane_value = values[lane_index() % 2];
    const int skipped = tile.begin == 0 && lane_index() < 2 ? kWarpThreads : 0;
    for (int at = lane_index() + skipped; at < tile.size; at += kWarpThreads)
      values[tile.begin + at] = lane_value;
  }
};

WarpTiling value_tiling(Context& context, std::span<const blob::Payload> payloads,
                        blob::Predictor predictor, int tile_size) {
  return tiling_of(context, payloads, tile_size,
                   [=](const blob::Payload& payload) { return payload.values_under(predictor); });
}

}  // namespace

void CudaBlobKernels::find_third_values(Context& context, const blob::Batch& batch,
                                        blob::MaskStats* item_stats) const {
  with_width(batch.width(), [&]<class T>() {
    const ThirdValueKernel<T> kernel{warp_tiling(context, batch.items(), 16 * kPageSize<T>),
                                     strided_on_device(context, batch), item_stats};
    for_each_warp(context, kernel.tiling.tiles, kernel);
  });
}

void CudaBlobKernels::predict_from_bases(Context& context, std::span<const blob::Payload>,
                                         const void* located, const blob::Batch& bases,
                                         blob::Direction direction) const {
  const CodeIndex& codes = static_cast<const Located*>(located)->codes;
  const Operand device_bases = strided_on_device(context, bases).operand;
  for_each_warp(context, codes.tiling.tiles, FromBaseKernel{codes, device_bases, direction});
}

void CudaBlobKernels::predict_rows(Context& context, std::span<const blob::Payload> payloads,
                                   int width, blob::Direction direction, uint64_t* faults) const {
  const Tiling groups =
      value_tiling(context, payloads, blob::Predictor::kRows, blob::kRowGroupSize);
  const blob::Payload* table = upload(context, payloads.data(), std::ssize(payloads));
  with_width(width, [&]<class T>() {
    for_each_tile(context, groups.tiles, RowsKernel<T>{groups, table, direction, faults});
  });
}

void CudaBlobKernels::alternate(Context& context, std::span<const blob::Payload> payloads,
                                int width) const {
  const WarpTiling tiling =
      value_tiling(context, payloads, blob::Predictor::kAlternate, kBlobTileSize);
  const blob::Payload* table = upload(context, payloads.data(), std::ssize(payloads));
  with_width(width, [&]<class T>() {
    for_each_warp(context, tiling.tiles, AlternateKernel<T>{tiling, table});
  });
}

}  // namespace rle::cuda
