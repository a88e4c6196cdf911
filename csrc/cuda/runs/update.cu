// Launches add_, patch_ and their derivatives.
#include "cuda/runs/kernels.h"
#include "cuda/runs/update.h"

namespace rle::cuda {
namespace {

// A warp takes a tile of entries.
struct UpdateKernel {
  using Shared = Targets;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  IndexedEntries index;
  Items items;
  Operand dense;
  Update update;

  RLE_DEVICE void operator()(Shared& targets, int tile) const {
    if (int64_t{tile} * kEntryTileSize >= index.entries.live()) return;
    if (index.item_starts == nullptr) {
      targets.find_in_item(index, tile, {dense.data, &dense.layout, 0}, items.elements);
    } else {
      targets.find_in_batch(index, tile, items, dense);
    }
    const Column& values = index.entries.values;
    with_rule(update.loaded(), values.dtype,
              [&](const auto& rule) { targets.apply(rule, values, tile); });
  }
};

}  // namespace

void CudaRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  const IndexedEntries indexed = with_index(entries, index);
  const Items sizes = on_device(context, items);
  const Operand elements = on_device(context, items, dense);
  for_each_warp(context, indexed.tiles, UpdateKernel{indexed, sizes, elements, update});
}

}  // namespace rle::cuda
