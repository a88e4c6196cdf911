// Elements as raw bits. Kernels are instantiated per width, not per dtype.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/macros.h"

namespace rle {

struct Bits128 {
  uint64_t low;
  uint64_t high;
};

RLE_HOST_DEVICE bool operator==(Bits128 a, Bits128 b) {
  return ((a.low ^ b.low) | (a.high ^ b.high)) == 0;
}

RLE_HOST_DEVICE Bits128 operator&(Bits128 a, Bits128 b) { return {a.low & b.low, a.high & b.high}; }
RLE_HOST_DEVICE Bits128 operator|(Bits128 a, Bits128 b) { return {a.low | b.low, a.high | b.high}; }
RLE_HOST_DEVICE Bits128 operator^(Bits128 a, Bits128 b) { return {a.low ^ b.low, a.high ^ b.high}; }

// std::bit_cast, for device code too.
template <class To, class From>
RLE_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// `first ? a : b`, for numbers of 4 or 8 bytes. Compilers vectorize this where they would branch.
template <class T>
RLE_HOST_DEVICE T chosen(bool first, T a, T b) {
#ifdef __CUDA_ARCH__
  return first ? a : b;
#else
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Word mask = Word{0} - first;
  return __builtin_bit_cast(
      T, (__builtin_bit_cast(Word, a) & mask) | (__builtin_bit_cast(Word, b) & ~mask));
#endif
}

// Note [Bools]
// Any nonzero byte is True: Pillow, for one, stores 255. So bools compare by truth, and encoders
// write them as 0 or 1. Decoders copy the bytes that they are given.

// Turns each nonzero byte of an unsigned word into 1.
template <class Word>
RLE_HOST_DEVICE Word as_bools(Word word) {
  if constexpr (sizeof(Word) == 1) {
    return word < 1 ? word : 1;
  } else {
    constexpr Word kOnes = static_cast<Word>(~Word{0}) / 0xFF;
    constexpr Word kLow = kOnes * 0x7F;
    return (((word & kLow) + kLow) | word) >> 7 & kOnes;
  }
}

RLE_HOST_DEVICE Bits128 as_bools(Bits128 bits) { return {as_bools(bits.low), as_bools(bits.high)}; }

// Calls `body.operator()<T>()`, where T is the unsigned type of `width` bytes.
template <class Body>
[[gnu::always_inline]] constexpr decltype(auto) with_width(int width, const Body& body) {
  switch (width) {
    case 1:
      return body.template operator()<uint8_t>();
    case 2:
      return body.template operator()<uint16_t>();
    case 4:
      return body.template operator()<uint32_t>();
    case 8:
      return body.template operator()<uint64_t>();
    default:
      return body.template operator()<Bits128>();
  }
}

}  // namespace rle
