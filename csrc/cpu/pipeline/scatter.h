// Step 4: a tile's marked elements, packed together.
#pragma once

#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

template <class Simd, class T>
void scatter_tile(const T* __restrict elements, int size, const uint64_t* bits,
                  const uint16_t* __restrict positions, int count, T* __restrict values) {
  int done = 0;
  if constexpr (Simd::template kCompressLanes<T> > 1) {
    // Worth it from about one marked element in each vector. It may write a whole word's worth,
    // so the last values go one by one.
    if (count * Simd::template kCompressLanes<T> > size) {
      for (int word = 0; done + kWordBits <= count; ++word) {
        prefetch_ahead<kWordBits * sizeof(T)>(elements + word * kWordBits);
        Simd::compress(elements + word * kWordBits, bits[word], values + done);
        done += Simd::count_bits(bits[word]);
      }
    }
  }
#pragma GCC unroll 4
  for (; done < count; ++done) {
    prefetch_ahead(elements + positions[done]);
    values[done] = elements[positions[done]];
  }
}

RLE_SIMD_END
