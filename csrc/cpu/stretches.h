#pragma once

#include "core/items.h"
#include "cpu/parallel.h"

namespace rle::cpu {

// Calls visit(item, begin, end) for each item's part of elements `begin` to `end` of all items.
template <class Visit>
void visit_stretches(const Items& items, int64_t begin, int64_t end, Visit&& visit) {
  if (begin == end) return;
  for (int64_t item = items.holding(begin); begin < end; ++item) {
    const int64_t start = items.start(item);
    const int64_t stop = min_of(end, items.start(item + 1));
    if (begin < stop) visit(item, begin - start, stop - start);
    begin = stop;
  }
}

// Divides the elements of all items among threads, however their entries are spread.
// `start_part(part)` gives each thread its worker, which is called as worker(item, begin, end).
template <class StartPart>
void for_each_stretch(const Context& context, const Items& items, int parts,
                      const StartPart& start_part) {
  for_each_piece(context, items.elements, parts, [&](int part) {
    return [&, worker = start_part(part)](int64_t begin, int64_t end) mutable {
      visit_stretches(items, begin, end, worker);
    };
  });
}

}  // namespace rle::cpu
