// Converts between elements and the planes of their bytes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/bits.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

template <class T>
void split_off(const T* __restrict elements, int size, int plane, uint8_t* __restrict bytes) {
  if constexpr (sizeof(T) == 16) {
    const auto* halves = reinterpret_cast<const uint64_t*>(elements) + plane / 8;
    for (int64_t index = 0; index < size; ++index)
      bytes[index] = static_cast<uint8_t>(halves[2 * index] >> 8 * (plane % 8));
  } else {
    for (int index = 0; index < size; ++index)
      bytes[index] = static_cast<uint8_t>(elements[index] >> 8 * plane);
  }
}

template <int kWidth>
void interleave(const uint8_t* const* sources, int size, uint8_t* __restrict elements) {
  const uint8_t* planes[kWidth];
  std::copy_n(sources, kWidth, planes);
  for (int64_t index = 0; index < size; ++index) {
#pragma GCC unroll 16
    for (int plane = 0; plane < kWidth; ++plane)
      elements[index * kWidth + plane] = planes[plane][index];
  }
}

// Whether any element is neither `first` nor `second`.
template <class T>
bool any_third(const T* elements, int size, T first, T second) {
  using Flag = std::conditional_t<sizeof(T) == 16, uint64_t, T>;
  Flag found = 0;
  for (int index = 0; index < size; ++index)
    found |= Flag{elements[index] != first} & Flag{elements[index] != second};
  return found != 0;
}

RLE_SIMD_END
