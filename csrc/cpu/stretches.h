#pragma once

#include "core/items.h"
#include "cpu/parallel.h"

namespace rle::cpu {

// Shares the elements of all items evenly among threads, however their entries are spread.
// `start_part(part)` gives each thread its worker, which is called as worker(item, begin, end).
template <class StartPart>
void for_each_stretch(const Context& context, const Items& items, int parts,
                      const StartPart& start_part) {
  for_each_share(context, items.elements, parts, [&](int part, int64_t begin, int64_t end) {
    if (begin == end) return;
    auto worker = start_part(part);
    for (int64_t item = items.holding(begin); begin < end; ++item) {
      const int64_t start = items.start(item);
      const int64_t stop = lesser(end, items.start(item + 1));
      if (begin < stop) worker(item, begin - start, stop - start);
      begin = stop;
    }
  });
}

}  // namespace rle::cpu
