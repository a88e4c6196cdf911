#pragma once

#include "cpu/blob/tiles_for.h"
#include "cpu/prefetch.h"
#include "cpu/simd/avx2.h"

namespace rle::cpu {

// Adds the primitives of blobs to an instruction set that includes AVX2.
template <class Simd>
struct BlobWithAvx2 : Simd {
  template <bool kBools>
  RLE_SIMD uint64_t sum_page(const char* page, int bytes) {
    using Words [[gnu::vector_size(32)]] = uint64_t;
    Words sums{};
    Words products{};
    int done = 0;
#pragma GCC unroll 4
    for (; done + 32 <= bytes; done += 32) {
      auto loaded = load_lanes<__m256i>(page + done);
      if constexpr (kBools) loaded = _mm256_min_epu8(loaded, _mm256_set1_epi8(1));
      const Words keyed =
          reinterpret_cast<Words>(loaded) ^ load_lanes<Words>(blob::kPageKeys.keys + done / 8);
      prefetch_ahead<32>(page + done);
      sums += keyed;
      products += reinterpret_cast<Words>(_mm256_mul_epu32(reinterpret_cast<__m256i>(keyed),
                                                           reinterpret_cast<__m256i>(keyed >> 32)));
    }
    sums += products;
    return sums[0] + sums[1] + sums[2] + sums[3] + blob::sum_words<kBools>(page, done, bytes);
  }

  template <class Lanes, class T>
  RLE_SIMD Lanes ranked(const T* values, uint64_t bits) {
    if constexpr (sizeof(T) == 1) {
      const __m128i lanes = _mm_shuffle_epi8(_mm_loadu_si64(values),
                                             _mm_loadu_si64(kRankTable<uint8_t, 8>.rows[bits]));
      return reinterpret_cast<Lanes>(_mm_cvtsi128_si64(lanes));
    } else if constexpr (sizeof(T) == 2) {
      return reinterpret_cast<Lanes>(_mm_shuffle_epi8(
          load_lanes<__m128i>(values), load_lanes<__m128i>(kRankTable<uint8_t, 8, 2>.rows[bits])));
    } else {
      constexpr int kParts = sizeof(T) / 4;
      const auto order = load_lanes<__m256i>(kRankTable<uint32_t, 8 / kParts, kParts>.rows[bits]);
      return reinterpret_cast<Lanes>(
          _mm256_permutevar8x32_epi32(load_lanes<__m256i>(values), order));
    }
  }
};

}  // namespace rle::cpu
