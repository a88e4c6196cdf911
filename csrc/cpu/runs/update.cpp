// Visits the kept positions of sparse entries, and no others.
#include "cpu/parallel.h"
#include "cpu/runs/index.h"
#include "cpu/runs/kernels.h"

namespace rle::cpu {
namespace {

// Applies the rule to entries `first` to `end` of one item. `next` is where the first begins in it.
template <class Rule>
void update_item(const Entries& entries, EntryReader& reader, int64_t first, int64_t end,
                 uint64_t next, const ItemView& view, uint64_t size, const Rule rule) {
  using T = typename Rule::Element;
  const Column values = entries.values;
  const int64_t stride = view.layout->strides[0];
  // The row of the last position, which spares most positions a division.
  T* row = nullptr;
  uint64_t row_begin = 0;
  uint64_t row_end = 0;
  while (first < end && next < size) {
    const EntrySpan span = reader.steps(first, end);
    with_steps(span, [&]<class Step>(const Step* gaps) {
      for (int index = 0; index < span.size; ++index) {
        const uint64_t position = next + static_cast<std::make_unsigned_t<Step>>(gaps[index]);
        next = position + 1;
        if (position >= row_end) [[unlikely]] {
          if (position >= size) return;
          const auto place = view.layout->locate(view.origin + static_cast<int64_t>(position));
          row = reinterpret_cast<T*>(view.data) + place.offset;
          row_begin = position;
          row_end = lesser(size, position + place.left_in_row);
        }
        rule(row[(position - row_begin) * stride], values.at<T>(first + index));
      }
    });
    first += span.size;
  }
}

}  // namespace

void CpuRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                           const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  // Each entry is likely to touch a cache line of its own.
  const int parts = parts_for(context, entries.live(), 32);
  parallel_for(context, entries.live(), parts, [&](int /*part*/, int64_t begin, int64_t end) {
    EntryReader reader(entries, index);
    int64_t item =
        last_at_most(0, items.count, begin, [&](int64_t i) { return entries.first_entry(i); });
    int64_t next = greater<int64_t>(reader.start_of(begin) - item_start(index, item), 0);
    for (; begin < end && item < items.count; ++item, next = 0) {
      const int64_t stop = clamped(entries.first_entry(item + 1), begin, end);
      with_rule(update, entries.values.dtype, [&](const auto& rule) {
        update_item(entries, reader, begin, stop, next, dense.view(items, item), items.size(item),
                    rule);
      });
      begin = stop;
    }
  });
}

}  // namespace rle::cpu
