// Visits the kept positions of sparse entries, and no others.
#pragma once

#include "cpu/runs/index.h"

namespace rle::cpu {

// Applies the rule to entries `first` to `end` of one item. `next` is where the span of entry
// `first` begins in the item.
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
        const uint64_t gap = static_cast<std::make_unsigned_t<Step>>(gaps[index]);
        if (static_cast<int64_t>(gap) < 0) continue;
        const uint64_t position = next + gap;
        next = position + 1;
        if (position >= row_end) [[unlikely]] {
          if (position >= size) return;
          const auto place = view.layout->locate(view.origin + static_cast<int64_t>(position));
          row = reinterpret_cast<T*>(view.data) + place.offset;
          row_begin = position;
          row_end = min_of(size, position + place.left_in_row);
        }
        rule(row[(position - row_begin) * stride], values.at<T>(first + index));
      }
    });
    first += span.size;
  }
}

}  // namespace rle::cpu
