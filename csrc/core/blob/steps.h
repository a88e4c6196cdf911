// Note [Narrow steps]
// A blob holds each step as a code of 1, 2 or 4 bytes. The largest code is an escape: that step is
// the next one in a list of long steps. Counting the steps that reach each escape therefore gives
// the size of every choice, without encoding any.
#pragma once

#include <cstdint>

#include "core/integers.h"

namespace rle::blob {

RLE_HOST_DEVICE constexpr uint64_t escape_of(int width) { return (uint64_t{1} << 8 * width) - 1; }

// How many steps are long, for each width of code.
struct LongCounts {
  int64_t past8;
  int64_t past16;
  int64_t past32;

  RLE_HOST_DEVICE static LongCounts of(uint64_t step) {
    return {step >= escape_of(1), step >= escape_of(2), step >= escape_of(4)};
  }
  RLE_HOST_DEVICE int64_t at(int width) const {
    return width == 1 ? past8 : width == 2 ? past16 : past32;
  }
  RLE_HOST_DEVICE LongCounts operator+(const LongCounts& other) const {
    return {past8 + other.past8, past16 + other.past16, past32 + other.past32};
  }
};

// Unsigned integers in device memory.
struct Numbers {
  char* data = nullptr;
  int64_t size = 0;
  int width = 0;
  int64_t stride = 1;  // Of those that are only loaded.

  Numbers slice(int64_t first, int64_t count) const {
    return {data + first * stride * width, count, width, stride};
  }

  RLE_HOST_DEVICE uint64_t load(int64_t index) const {
    index *= stride;
    if (width == 1) return reinterpret_cast<const uint8_t*>(data)[index];
    if (width == 2) return reinterpret_cast<const uint16_t*>(data)[index];
    if (width == 4) return reinterpret_cast<const uint32_t*>(data)[index];
    return reinterpret_cast<const uint64_t*>(data)[index];
  }
  RLE_HOST_DEVICE void store(int64_t index, uint64_t number) const {
    if (width == 1) reinterpret_cast<uint8_t*>(data)[index] = static_cast<uint8_t>(number);
    if (width == 2) reinterpret_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(number);
    if (width == 4) reinterpret_cast<uint32_t*>(data)[index] = static_cast<uint32_t>(number);
    if (width == 8) reinterpret_cast<uint64_t*>(data)[index] = number;
  }
};

struct NarrowSteps {
  Numbers codes;
  Numbers longs;
};

// Reads as -1 at both widths of step, which every check of entries refuses.
inline constexpr uint64_t kBadStep = ~uint64_t{0};

// The marks of one tile. Places count from its start, and mean nothing if there is no mark.
struct TileSummary {
  int32_t count;
  int32_t first;
  int32_t last;
  int32_t long_steps;  // Between its marks, for codes of one byte. A tile is too short for others.
};

// The marks of a stretch of elements, and the long steps between them.
struct Summary {
  int64_t count;
  int64_t first;
  int64_t last;
  LongCounts longs;

  RLE_HOST_DEVICE static Summary of(const TileSummary& tile, int64_t begin) {
    return {tile.count, begin + tile.first, begin + tile.last, {tile.long_steps, 0, 0}};
  }

  // For a stretch that starts the tensor, with the step to its first mark.
  RLE_HOST_DEVICE LongCounts all_longs(int bias) const {
    return count == 0 ? longs : longs + LongCounts::of(first + 1 - bias);
  }
};

// Joins neighbouring stretches. A step is the distance between two marks, less the bias.
struct JoinSummaries {
  int bias;

  RLE_HOST_DEVICE Summary operator()(Summary a, Summary b) const {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    return {a.count + b.count, a.first, b.last,
            a.longs + b.longs + LongCounts::of(b.first - a.last - bias)};
  }
};

}  // namespace rle::blob
