// Step 1: one bit for each element of a tile.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

template <class Simd, Predicate kPredicate, class T>
int mask_tile(const T* elements, const T* other, T constant, int size, uint64_t* bits,
              int64_t ahead) {
  constexpr bool kPaired = is_paired(kPredicate);
  const auto word_at = [&](int first) __attribute__((always_inline)) {
    prefetch_ahead<kWordBits * sizeof(T)>(elements + first, ahead);
    if (has_reference(kPredicate)) prefetch_ahead<kWordBits * sizeof(T)>(other + first, ahead);
    return Simd::template test<kPredicate>(elements + first, kPaired ? other + first : nullptr,
                                           constant);
  };

  int count = 0;
  const int whole_words = size / kWordBits;
  for (int word = 0; word < whole_words; ++word) {
    const uint64_t found = word_at(word * kWordBits);
    bits[word] = found;
    count += Simd::count_bits(found);
  }

  const int tail = size % kWordBits;
  if (tail == 0) return count;
  uint64_t last = 0;
  if (whole_words > 0) {
    last = word_at(size - kWordBits) >> (kWordBits - tail);
  } else {
    for (int index = 0; index < tail; ++index) {
      last |= uint64_t{passes<kPredicate>(elements[index], kPaired ? other[index] : constant)}
              << index;
    }
  }
  bits[whole_words] = last;
  return count + Simd::count_bits(last);
}

RLE_SIMD_END
