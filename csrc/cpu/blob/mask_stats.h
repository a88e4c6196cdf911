// Packing one tile: its marks under every marking, their summary, and the marked values.
#pragma once

#include <cstring>

#include "cpu/blob/tiles.h"
#include "cpu/prefetch.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

template <class Simd, class T>
void mark_all_tile(const T* __restrict elements, int size, bool ends_tensor, Bits128 flag_bit,
                   uint64_t* const* bits) {
  const T all = narrow_bits<T>({~uint64_t{0}, ~uint64_t{0}});
  const T beyond = narrow_bits<T>({~flag_bit.low, ~flag_bit.high});
  uint64_t* __restrict const any_bit = bits[blob::kAnyBit];
  uint64_t* __restrict const beyond_flag = bits[blob::kBeyondFlag];
  uint64_t* __restrict const run_ends = bits[blob::kRunEnd];

  const int pairs = ends_tensor ? size - 1 : size;
  int word = 0;
  for (; word < pairs / kWordBits; ++word) {
    const T* from = elements + word * kWordBits;
    prefetch_ahead<kWordBits * sizeof(T)>(from);
    const uint64_t any = Simd::template test<Predicate::kAnyBit, T>(from, nullptr, all);
    const uint64_t beyond_bits = Simd::template test<Predicate::kAnyBit, T>(from, nullptr, beyond);
    run_ends[word] = Simd::template test<Predicate::kEndsRun, T>(from, from + 1, all);
    any_bit[word] = any;
    // This stays a subset of any_bit even if the input changed between the two tests.
    beyond_flag[word] = beyond_bits & any;
  }
  if (word * kWordBits == size) return;
  any_bit[word] = beyond_flag[word] = run_ends[word] = 0;
  for (int index = word * kWordBits; index < size; ++index) {
    const T element = elements[index];
    const bool ends_run =
        index == pairs || passes<Predicate::kEndsRun>(element, elements[index + 1]);
    any_bit[word] |= uint64_t{passes<Predicate::kAnyBit>(element, all)} << index % kWordBits;
    beyond_flag[word] |= uint64_t{passes<Predicate::kAnyBit>(element, beyond)} << index % kWordBits;
    run_ends[word] |= uint64_t{ends_run} << index % kWordBits;
  }
}

template <class Simd>
int count_tile_bits(const uint64_t* bits, int words) {
  int count = 0;
#pragma GCC unroll 8
  for (int word = 0; word < words; ++word) count += Simd::count_bits(bits[word]);
  return count;
}

// A long step crosses at least two empty words, so only the words around such gaps are looked at.
template <class Simd>
blob::TileSummary summarize_tile(const uint64_t* bits, int bias) {
  blob::TileSummary summary{0, -1, -1, 0};
  for (int group = 0; group < kBlobTileWords; group += kWordBits) {
    const uint64_t used =
        Simd::template test<Predicate::kAnyBit, uint64_t>(bits + group, nullptr, ~uint64_t{0});
    if (used == 0) continue;
    summary.count += count_tile_bits<Simd>(bits + group, kWordBits);
    const uint64_t joined = used | (used << 1 & used >> 1);
    uint64_t ends = joined & ~(joined >> 1);
    for (uint64_t starts = joined & ~(joined << 1); starts != 0; starts &= starts - 1) {
      const int start = group + Simd::lowest_bit(starts);
      const int end = group + Simd::lowest_bit(ends);
      ends &= ends - 1;
      const int first = start * kWordBits + Simd::lowest_bit(bits[start]);
      if (summary.first < 0) summary.first = summary.last = first;
      summary.long_steps += first - summary.last - bias >= escape_of(1);
      summary.last = end * kWordBits + kWordBits - 1 - __builtin_clzll(bits[end]);
    }
  }
  return summary;
}

template <class Simd, class T>
void pack_tile(const T* __restrict elements, const uint64_t* bits, int count,
               T* __restrict values) {
  int done = 0;
  int word = 0;
  if constexpr (Simd::template kCompressLanes<T> > 1) {
    // Simd::compress may write a whole word's worth of values, so the last values go one by one.
    for (; done + kWordBits <= count; ++word) {
      prefetch_ahead<kWordBits * sizeof(T)>(elements + word * kWordBits);
      Simd::compress(elements + word * kWordBits, bits[word], values + done);
      done += Simd::count_bits(bits[word]);
    }
  }
  for (; done < count; ++word) {
    for (uint64_t left = bits[word]; left != 0; left &= left - 1) {
      values[done++] = elements[word * kWordBits + Simd::lowest_bit(left)];
    }
  }
}

RLE_SIMD_END
