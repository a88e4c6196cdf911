// Step 1: one bit for each element of a tile.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

template <class Simd, Predicate kPredicate, class T>
struct WordTester {
  static constexpr bool kPaired = is_paired(kPredicate);

  const T* elements;
  const T* other;
  T constant;
  int64_t ahead;  // In bytes.

  [[gnu::always_inline]] uint64_t word_at(int first) const {
    prefetch_ahead<kWordBits * sizeof(T)>(elements + first, ahead);
    if (has_reference(kPredicate)) prefetch_ahead<kWordBits * sizeof(T)>(other + first, ahead);
    return Simd::template test<kPredicate>(elements + first, kPaired ? other + first : nullptr,
                                           constant);
  }

  // The bits of the last, partial word of `size` elements.
  [[gnu::always_inline]] uint64_t tail_of(int size) const {
    const int tail = size % kWordBits;
    if (tail == 0) return 0;
    if (size > kWordBits) return word_at(size - kWordBits) >> (kWordBits - tail);
    uint64_t bits = 0;
    for (int index = 0; index < tail; ++index) {
      bits |= uint64_t{passes<kPredicate>(elements[index], kPaired ? other[index] : constant)}
              << index;
    }
    return bits;
  }
};

template <class Simd, Predicate kPredicate, class T>
int mask_tile(const T* elements, const T* other, T constant, int size, uint64_t* bits) {
  const WordTester<Simd, kPredicate, T> tester{elements, other, constant,
                                               prefetch_distance(kWordBits * sizeof(T))};
  int count = 0;
  const int whole_words = size / kWordBits;
  for (int word = 0; word < whole_words; ++word) {
    const uint64_t marks = tester.word_at(word * kWordBits);
    bits[word] = marks;
    count += Simd::count_bits(marks);
  }
  if (size % kWordBits == 0) return count;
  bits[whole_words] = tester.tail_of(size);
  return count + Simd::count_bits(bits[whole_words]);
}

template <class Simd, Predicate kPredicate, class T>
int mask_rows(const TileRows& rows, T constant, uint64_t* __restrict bits) {
  constexpr int kNext = ends_runs(kPredicate) ? 1 : 0;
  int count = 0;
  uint64_t pending = 0;  // The start of the next word, of which `used` bits are known.
  int used = 0;
  const auto append = [&](uint64_t marks, int size) __attribute__((always_inline)) {
    count += Simd::count_bits(marks);
    pending |= marks << used;
    if (used + size >= kWordBits) {
      *bits++ = pending;
      pending = marks >> 1 >> (kWordBits - 1 - used);
    }
    used = (used + size) & (kWordBits - 1);
  };
  for (int row = 0; row < rows.count; ++row) {
    const T* elements = rows.elements<T>(row);
    const int tested = rows.end(row) - rows.begin(row) - kNext;
    const WordTester<Simd, kPredicate, T> tester{elements, elements + kNext, constant,
                                                 rows.ahead<T>(row)};
    for (int first = 0; first + kWordBits <= tested; first += kWordBits) {
      append(tester.word_at(first), kWordBits);
    }
    prefetch_ahead(elements + tested, tester.ahead);
    uint64_t last = tester.tail_of(tested);
    int size = tested % kWordBits;
    if (kNext > 0 && row + 1 < rows.count) {
      last |= uint64_t{passes<kPredicate>(elements[tested], *rows.elements<T>(row + 1))} << size++;
    }
    append(last, size);
  }
  *bits = pending;
  return count;
}

RLE_SIMD_END
