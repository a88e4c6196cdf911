// Launches add_, patch_ and their derivatives.
#include "cuda/runs/kernels.h"
#include "cuda/runs/update.h"

namespace rle::cuda {
namespace {

struct LoadAlphaKernel {
  Update update;
  Update* loaded;

  RLE_DEVICE void operator()(int64_t /*index*/) const { *loaded = update.loaded(); }
};

// A warp takes a tile of entries.
template <class Rule>
struct UpdateKernel {
  using Shared = Targets<typename Rule::Element>;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  IndexedEntries index;
  Items items;
  Operand dense;
  Rule rule;
  const Update* loaded;  // Replaces the rule's factor, unless it is null.

  RLE_DEVICE Rule own_rule() const {
    if constexpr (requires { Rule::of(*loaded); }) {
      if (loaded != nullptr) return Rule::of(*loaded);
    }
    return rule;
  }

  RLE_DEVICE void operator()(Shared& targets, int tile) const {
    if (int64_t{tile} * kEntryTileSize >= index.entries.live()) return;
    if (index.item_starts == nullptr) {
      targets.find_in_item(index, tile, {dense.data, &dense.layout, 0}, items.elements);
    } else {
      targets.find_in_batch(index, tile, items, dense);
    }
    targets.apply(own_rule(), index.entries.values, tile);
  }
};

}  // namespace

void CudaRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  const IndexedEntries indexed = with_index(entries, index);
  const Items sizes = on_device(context, items);
  const Operand elements = on_device(context, items, dense);
  Update* loaded = update.on_device != nullptr ? scratch<Update>(context, 1) : nullptr;
  if (loaded != nullptr) for_each_index(context, 1, LoadAlphaKernel{update, loaded});
  with_rule(update, entries.values.dtype, [&]<class Rule>(const Rule& rule) {
    for_each_warp(context, indexed.tiles,
                  UpdateKernel<Rule>{indexed, sizes, elements, rule, loaded});
  });
}

}  // namespace rle::cuda
