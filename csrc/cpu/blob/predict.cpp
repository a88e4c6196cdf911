// The predictors of version 2, on torch's threads.
#include <algorithm>

#include "core/blob/predictors.h"
#include "cpu/blob/kernels.h"
#include "cpu/blob/located.h"
#include "cpu/blob/tiles.h"
#include "cpu/runs/update.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

// Calls visit(tile) for tiles of the values of the payloads that have the predictor. A value takes
// as long as moving `cost` bytes.
template <class Visit>
void for_each_value_tile(Context& context, std::span<const blob::Payload> payloads,
                         blob::Predictor predictor, int tile_size, int cost, const Visit& visit) {
  std::vector<int64_t> starts{0};
  for (const blob::Payload& payload : payloads)
    starts.push_back(starts.back() + payload.values_under(predictor));
  std::vector<int64_t> table;
  const Items items{std::ssize(payloads), starts.back(), 0, starts.data()};
  const Tiling tiling = make_tiling(items, tile_size, table);
  for_each_tile(context, tiling, parts_for(context, tiling, cost), [&](int /*part*/) {
    return [&](int64_t /*index*/, const Tile& tile) { visit(tile); };
  });
}

// Returns false if a move is invalid.
template <class T, class Code>
bool predict_group(const blob::Payload& payload, const Tile& group, Code* lengths,
                   blob::Direction direction) {
  const blob::RowGroup runs(payload, group.size, &payload.entries.values.at<T>(group.begin),
                            lengths, payload.moves + group.begin);
  if (direction == blob::Direction::kDecode) return runs.follow_moves();
  runs.find_moves();
  for (int run = 0; run < group.size; ++run) runs.clear_if_moved(run);
  return true;
}

}  // namespace

void CpuBlobKernels::find_third_values(Context& context, const blob::Batch& batch,
                                       blob::MaskStats* item_stats) const {
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(batch.items(), kBlobTileSize, table);
  const int width = batch.width();
  const int parts = parts_for(context, tiling, width);
  const StagingBuffers buffers(context, &batch.operand(), width, kBlobTileSize, parts);
  const auto search = [&](StagedReader& reader, const Tile& tile) {
    blob::MaskStats& stats = item_stats[tile.item];
    const blob::Summary& ends = stats.summaries[blob::kRunEnd];
    if (ends.count <= 2 || __atomic_load_n(&stats.third_values, __ATOMIC_RELAXED) != 0) return;
    const ItemView view = batch.operand().view(tiling.items, tile.item);
    Bits128 two_values[2];
    gather(view, width, view.origin + ends.first, 2, reinterpret_cast<char*>(two_values));
    const char* elements = reader.read(view, tile.begin, tile.size);
    if (blob_tile_kernels().has_third_value(elements, width, tile.size, two_values))
      __atomic_store_n(&stats.third_values, 1, __ATOMIC_RELAXED);
  };
  if (tiling.tiles == 0) return;
  // The first tile settles most tensors, which then wake no thread.
  StagedReader first(buffers, 0);
  search(first, tiling.tile(0));
  if (tiling.items.count == 1 && item_stats->third_values != 0) return;
  for_each_tile(context, tiling, parts, [&](int part) {
    return [&, reader = StagedReader(buffers, part)](int64_t /*index*/, const Tile& tile) mutable {
      search(reader, tile);
    };
  });
}

void CpuBlobKernels::predict_from_bases(Context& context, std::span<const blob::Payload> payloads,
                                        const void* location, const blob::Batch& bases,
                                        blob::Direction direction) const {
  const auto* located = static_cast<const Located*>(location);
  const auto predict = [&](const Tile& tile) {
    const blob::Payload& payload = payloads[tile.item];
    EntryReader reader(payload.entries, located[tile.item].index);
    with_width(bases.width(), [&]<class T>() {
      if constexpr (sizeof(T) <= 8) {
        update_item(payload.entries, reader, tile.begin, tile.begin + tile.size,
                    reader.start_of(tile.begin), bases.operand().view(bases.items(), tile.item),
                    payload.size, blob::FromBase<T>{direction});
      }
    });
  };
  for_each_value_tile(context, payloads, blob::Predictor::kBase, kEntryTileSize, 64, predict);
}

void CpuBlobKernels::predict_rows(Context& context, std::span<const blob::Payload> payloads,
                                  int width, blob::Direction direction, uint64_t* faults) const {
  const auto predict = [&](const Tile& group) {
    const bool sound = with_width(width, [&]<class T>() {
      return with_codes(payloads[group.item].entries, group.begin, [&](auto* lengths) {
        return predict_group<T>(payloads[group.item], group, lengths, direction);
      });
    });
    if (!sound) __atomic_store_n(faults + group.item, 1, __ATOMIC_RELAXED);
  };
  for_each_value_tile(context, payloads, blob::Predictor::kRows, blob::kRowGroupSize, 64, predict);
}

void CpuBlobKernels::alternate(Context& context, std::span<const blob::Payload> payloads,
                               int width) const {
  const auto fill = [&](const Tile& tile) {
    char* values = payloads[tile.item].entries.values.data;
    char* tile_values = values + tile.begin * width;
    if (tile.begin > 0) std::copy_n(values, min_of(tile.size, 2) * width, tile_values);
    for (int64_t done = 2 * int64_t{width}, tile_bytes = int64_t{tile.size} * width;
         done < tile_bytes; done *= 2)
      std::copy_n(tile_values, min_of(done, tile_bytes - done), tile_values + done);
  };
  for_each_value_tile(context, payloads, blob::Predictor::kAlternate, kBlobTileSize, width, fill);
}

}  // namespace rle::cpu
