#include "cpu/runs/update.h"

#include "cpu/parallel.h"
#include "cpu/runs/kernels.h"

namespace rle::cpu {

void CpuRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                           const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  const Update loaded = update.loaded();
  // Each entry is likely to touch a cache line of its own.
  const int parts = parts_for(context, entries.live(), 32);
  parallel_for(context, entries.live(), parts, [&](int /*part*/, int64_t begin, int64_t end) {
    EntryReader reader(entries, index);
    int64_t item =
        last_at_most(0, items.count, begin, [&](int64_t i) { return entries.first_entry(i); });
    int64_t next = max_of<int64_t>(reader.start_of(begin) - item_start(index, item), 0);
    for (; begin < end && item < items.count; ++item, next = 0) {
      const int64_t stop = clamped(entries.first_entry(item + 1), begin, end);
      with_rule(loaded, entries.values.dtype, [&](const auto& rule) {
        update_item(entries, reader, begin, stop, next, dense.view(items, item), items.size(item),
                    rule);
      });
      begin = stop;
    }
  });
}

}  // namespace rle::cpu
