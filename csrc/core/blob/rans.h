// Note [rANS]
// A chunk of bytes is entropy coded by up to 32 rANS coders, or lanes, that take its symbols in
// turn and share one list of 16-bit words. A warp or a few vectors thus take a step of all lanes at
// once. Encoding runs backwards, so that decoding can run forwards. docs/formats.md has the
// definition. Every rule that decides a byte of a chunk is in this file, so that both back ends
// write the same bytes.
#pragma once

#include <cstdint>

#include "core/integers.h"

namespace rle::blob::rans {

inline constexpr int kSymbols = 256;
inline constexpr int kMapBytes = kSymbols / 8;  // A bit for each symbol that occurs.
inline constexpr int kMaxLanes = 32;
inline constexpr int kSlotBits = 12;
inline constexpr uint32_t kSlots = 1 << kSlotBits;
inline constexpr int kWordBits = 16;
inline constexpr uint32_t kLeastState = 1 << kWordBits;
inline constexpr uint32_t kMaxTotalWeight = 16384;

// Each lane costs four bytes, so short chunks have fewer.
inline constexpr int kSymbolsPerLane = 512;

RLE_HOST_DEVICE int lanes_for(int size) {
  int lanes = 1;
  while (lanes < kMaxLanes && 2 * lanes * kSymbolsPerLane <= size) lanes *= 2;
  return lanes;
}

// The bytes before the words: the map, a weight for each of the symbols in it, and the states.
RLE_HOST_DEVICE int head_bytes(int symbols, int lanes) { return kMapBytes + symbols + 4 * lanes; }

// A weight is a symbol's count, rounded down to five bits. It is stored as a float of one byte.
RLE_HOST_DEVICE uint32_t weight_code(uint32_t count) {
  uint32_t exponent = 0;
  for (; count >= 32; count >>= 1) ++exponent;
  return 16 * exponent + count;
}

RLE_HOST_DEVICE uint32_t weight_of(uint32_t code) {
  return code < 32 ? code : (16 + code % 16) << (code / 16 - 1);
}

// The number and the total weight of some of a chunk's symbols.
struct Tally {
  uint32_t symbols;
  uint32_t weight;

  RLE_HOST_DEVICE Tally operator+(const Tally& other) const {
    return {symbols + other.symbols, weight + other.weight};
  }

  // Checks the tally of all symbols of a chunk that is being read.
  RLE_HOST_DEVICE bool is_sound() const { return weight > 0 && weight <= kMaxTotalWeight; }

  // How many slots the leading symbols take, whose tally is `first`. Every symbol gets one slot,
  // and the other slots are shared by weight.
  RLE_HOST_DEVICE uint32_t slots_of(const Tally& first) const {
    return first.symbols + first.weight * (kSlots - symbols) / weight;
  }
};

// The slots of one symbol.
struct Range {
  uint32_t start;
  uint32_t count;

  RLE_HOST_DEVICE bool overflows(uint32_t state) const {
    return state >> (32 - kSlotBits) >= count;
  }

  // For a state that does not overflow. `reciprocal` is UINT32_MAX / count.
  RLE_HOST_DEVICE uint32_t encode(uint32_t state, uint32_t reciprocal) const {
    auto quotient = static_cast<uint32_t>(uint64_t{state} * reciprocal >> 32);
    quotient += state - quotient * count >= count ? 1 : 0;
    return state + start + quotient * (kSlots - count);
  }
};

// Most planes of floats are noise, which a sample of evenly spaced symbols shows. The step is
// coprime to the widths of elements, since a tensor of bytes may really hold wider ones.
inline constexpr int kSampleStep = 7;

// `pairs` sums count * (count - 1) over the sample's symbols. If equal pairs are at most an eighth
// more common than by chance, coding saves under 0.17 bits a symbol, which the head of the chunk
// would use up.
RLE_HOST_DEVICE bool is_noise(uint32_t pairs, int size) {
  const auto sampled = static_cast<uint64_t>(ceil_div(size, kSampleStep));
  return uint64_t{pairs} * kSymbols * 8 <= 9 * sampled * (sampled - 1);
}

}  // namespace rle::blob::rans
