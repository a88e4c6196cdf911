// What the writer must know of a tensor's steps to find the size of each form without writing any.
// See Note [Narrow steps] in core/runs/entries.h.
#pragma once

#include <cstdint>

#include "core/runs/entries.h"

namespace rle::blob {

// How many steps are long, for each width of code.
struct LongCounts {
  int64_t past8;
  int64_t past16;
  int64_t past32;

  RLE_HOST_DEVICE static LongCounts of(int64_t step) {
    return {step >= escape_of(1), step >= escape_of(2), step >= escape_of(4)};
  }
  RLE_HOST_DEVICE int64_t at(int width) const {
    return width == 1 ? past8 : width == 2 ? past16 : past32;
  }
  RLE_HOST_DEVICE LongCounts operator+(const LongCounts& other) const {
    return {past8 + other.past8, past16 + other.past16, past32 + other.past32};
  }
};

// The marks of one tile. Positions count from its start, and mean nothing if there is no mark.
struct TileSummary {
  int32_t count;
  int32_t first;
  int32_t last;
  // Counted between the marks, for codes of one byte. A tile is too short to overflow wider codes.
  int32_t long_steps;

  bool operator==(const TileSummary&) const = default;
};

// The marks of several tiles of one tensor, and the long steps between them.
struct Summary {
  int64_t count;
  int64_t first;
  int64_t last;
  LongCounts longs;

  RLE_HOST_DEVICE static Summary of(const TileSummary& tile, int64_t begin) {
    return {tile.count, begin + tile.first, begin + tile.last, {tile.long_steps, 0, 0}};
  }

  // The long steps of a summary that starts at the tensor's first tile. This also counts the step
  // to the first mark.
  RLE_HOST_DEVICE LongCounts all_longs(int bias) const {
    return count == 0 ? longs : longs + LongCounts::of(first + 1 - bias);
  }

  // Joins neighbours. A step is the distance between two marks, less the bias.
  RLE_HOST_DEVICE Summary then(const Summary& next, int bias) const {
    if (count == 0) return next;
    if (next.count == 0) return *this;
    return {count + next.count, first, next.last,
            longs + next.longs + LongCounts::of(next.first - last - bias)};
  }
};

}  // namespace rle::blob
