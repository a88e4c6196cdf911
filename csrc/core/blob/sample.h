// A blob of level 0 leaves out only zeros, flags (-0.0 or 1) and repeats of a neighbour. So a
// sample of neighbouring pairs bounds its size. See Note [Maps] in core/maps.h.
#pragma once

#include "core/runs/entries.h"

namespace rle::maps {

// Takes one pair from each of `pairs` equal stretches of a tensor that is not empty, and flags it
// if a blob could leave out one of its elements.
struct SamplePairs {
  Column numbers;  // The elements, or the real parts of those that are wider than 8 bytes.
  Layout layout;
  int64_t elements;
  int64_t pairs;
  uint8_t* flags;

  // From 0 to 1. Pairs lie at random in their stretches, since any stride would miss columns.
  RLE_HOST_DEVICE static double scattered(uint64_t pair) {
    uint64_t bits = (pair + 1) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
    bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
    return static_cast<double>(bits >> 40) * 0x1p-24;
  }

  RLE_HOST_DEVICE void operator()(int64_t pair) const {
    const double share = (static_cast<double>(pair) + scattered(pair)) / static_cast<double>(pairs);
    const auto position = static_cast<int64_t>(share * static_cast<double>(elements - 1));
    const int64_t first = numbers.bits(layout.locate(position).offset);
    const int64_t second = numbers.bits(layout.locate(min_of(position + 1, elements - 1)).offset);
    // A flag is the top or the lowest bit.
    const uint64_t inner_bits = (uint64_t{1} << (8 * width_of(numbers.dtype) - 1)) - 2;
    flags[pair] = first == second || (first & inner_bits) == 0 ? 1 : 0;
  }
};

}  // namespace rle::maps
