// Visits the kept positions of sparse entries, and no others.
#include "cuda/index.h"
#include "cuda/run_kernels.h"

namespace rle::cuda {
namespace {

template <class Rule>
struct UpdateKernel {
  using T = typename Rule::Element;

  // Places pass through here so that neighbouring threads take neighbouring entries.
  struct Shared {
    int64_t ends[kEntryTileSize];
  };
  Line line;
  Items items;
  Operand dense;
  Rule rule;

  RLE_DEVICE void operator()(Shared& shared, int64_t tile) const {
    const Entries& entries = line.entries;
    const int64_t first = tile * kEntryTileSize;
    if (first >= entries.live()) return;
    for (int slot = thread_index(); slot < kEntryTileSize; slot += kBlockThreads) {
      shared.ends[slot] = 0;
    }
    sync_block();
    line.visit_tile(tile,
                    [&](int64_t entry, int64_t, int64_t end) { shared.ends[entry - first] = end; });
    sync_block();

    RLE_NO_UNROLL
    for (int slot = thread_index(); slot < kEntryTileSize; slot += kBlockThreads) {
      const int64_t item = last_at_most(0, items.count, first + slot,
                                        [&](int64_t i) { return entries.first_entry(i); });
      const int64_t position = shared.ends[slot] - line.item_start(item) - 1;
      if (position < 0 || position >= items.size(item)) continue;
      rule(*element_at<T>(dense.view(items, item), position), entries.values.at<T>(first + slot));
    }
  }
};

}  // namespace

void CudaRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  const Line line(entries, index);
  const Items sizes = on_device(context, items);
  const Operand elements = on_device(context, items, dense);
  with_rule(update, entries.values.dtype, [&]<class Rule>(const Rule& rule) {
    for_each_tile(context, line.tiles(), UpdateKernel<Rule>{line, sizes, elements, rule});
  });
}

}  // namespace rle::cuda
