// Divides slices among threads, so that few large ones and many small ones both use them all.
#pragma once

#include "core/segments/slices.h"
#include "cpu/parallel.h"

namespace rle::cpu {

inline constexpr int kMaxBlockUnits = 1024;

// The same stretch of a line in neighbouring slices. See line_length.
struct Block {
  int64_t begin;  // The first slice.
  int64_t end;
  int64_t unit;  // The first unit, within a slice.
  int units;
};

// Calls visit(block) for `count` slices that are shaped as those of `major` and `other`. Each takes
// as long as `weight` slices take to read.
template <class Visit>
void for_each_block(const Context& context, int64_t count, int64_t weight, const Slices& major,
                    const Slices& other, const Visit& visit) {
  constexpr int64_t kBlockBytes = 32 << 10;
  const int64_t line = line_length(major, other);
  const int64_t per_line = ceil_div(line, kMaxBlockUnits);
  const int64_t per_slice = major.size / line * per_line;
  const int64_t line_bytes = min_of<int64_t>(line, kMaxBlockUnits) * major.width;
  const int64_t group = max_of<int64_t>(kBlockBytes / line_bytes / weight, 1);
  // A slice of a few bytes takes about as long as one of eight.
  const int parts = parts_for(context, count * weight * per_slice, line_bytes + 8);
  parallel_for(context, ceil_div(count, group) * per_slice, parts,
               [&](int /*part*/, int64_t first, int64_t end) {
                 for (int64_t task = first; task < end; ++task) {
                   const int64_t begin = task / per_slice * group;
                   const int64_t column = task % per_line * kMaxBlockUnits;
                   visit(Block{begin, min_of(begin + group, count),
                               task % per_slice / per_line * line + column,
                               static_cast<int>(min_of<int64_t>(line - column, kMaxBlockUnits))});
                 }
               });
}

}  // namespace rle::cpu
