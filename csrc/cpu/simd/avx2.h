// The primitives of portable.h for AVX2. They are in a header because AVX-512 inherits some.
#pragma once

#include <immintrin.h>

#include "cpu/prefetch.h"
#include "cpu/simd/portable.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

struct Avx2 : Portable {
  static constexpr const char* kName = "avx2";
  static constexpr int kStoreBytes = 32;
  template <class T>
  static constexpr int kCompressLanes = sizeof(T) <= 4   ? 8
                                        : sizeof(T) == 8 ? 4
                                                         : 1;
  static constexpr int kRansLanes = 8;

  RLE_SIMD int count_bits(uint64_t word) { return __builtin_popcountll(word); }
  RLE_SIMD int count_byte(uint64_t byte) { return count_bits(byte); }

  RLE_SIMD int lowest_bit(uint64_t word) { return static_cast<int>(_tzcnt_u64(word)); }

  template <Predicate kPredicate, class T>
  RLE_SIMD uint64_t test(const T* elements, const T* other, T constant) {
    if constexpr (sizeof(T) == 16 || kPredicate == Predicate::kAboveFnuz) {
      return Portable::test<kPredicate>(elements, other, constant);
    } else {
      const uint64_t word = half_word<kPredicate>(elements, other, constant, 0) |
                            half_word<kPredicate>(elements, other, constant, 32) << 32;
      return kPredicate == Predicate::kAbove ? word : ~word;
    }
  }

  RLE_SIMD uint16_t* list_bits(uint64_t word, int base, uint16_t* out) {
    __m128i first = _mm_set1_epi16(static_cast<int16_t>(base));
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte, word >>= 8) {
      list_byte(word & 0xFF, first, out);
      out += count_bits(word & 0xFF);
    }
    return out;
  }

  template <class T>
  RLE_SIMD void compress(const T* elements, uint64_t word, T* out) {
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte, word >>= 8) {
      compress_eight(elements + 8 * byte, word & 0xFF, out);
      out += count_bits(word & 0xFF);
    }
  }

  template <class T>
  RLE_SIMD int64_t compress_and_list(const T* elements, uint64_t word, T* out, int base,
                                     uint16_t* positions) {
    __m128i first = _mm_set1_epi16(static_cast<int16_t>(base));
    int64_t done = 0;
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte, word >>= 8) {
      compress_eight(elements + 8 * byte, word & 0xFF, out + done);
      list_byte(word & 0xFF, first, positions + done);
      done += _mm_popcnt_u64(word & 0xFF);
    }
    return done;
  }

  template <bool kBools>
  RLE_SIMD uint64_t sum_page(const char* page, int bytes) {
    using Words [[gnu::vector_size(32)]] = uint64_t;
    Words sums{};
    Words products{};
    int done = 0;
#pragma GCC unroll 4
    for (; done + 32 <= bytes; done += 32) {
      auto loaded = load(page + done);
      if constexpr (kBools) loaded = _mm256_min_epu8(loaded, _mm256_set1_epi8(1));
      const Words keyed = reinterpret_cast<Words>(loaded) ^
                          reinterpret_cast<Words>(load(blob::kPageKeys.keys + done / 8));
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
      return reinterpret_cast<Lanes>(
          _mm_shuffle_epi8(load_half(values), load_half(kRankTable<uint8_t, 8, 2>.rows[bits])));
    } else {
      constexpr int kParts = sizeof(T) / 4;
      const auto order = load(kRankTable<uint32_t, 8 / kParts, kParts>.rows[bits]);
      return reinterpret_cast<Lanes>(_mm256_permutevar8x32_epi32(load(values), order));
    }
  }

  template <class Lanes>
  RLE_SIMD uint64_t lane_bits(Lanes flags) {
    return static_cast<uint32_t>(_mm256_movemask_ps(reinterpret_cast<__m256>(flags)));
  }

  template <class Lanes>
  RLE_SIMD uint32_t* keep_lanes(Lanes lanes, uint64_t bits, uint32_t* out) {
    compress_eight(reinterpret_cast<const uint32_t*>(&lanes), bits, out);
    return out + count_bits(bits);
  }

  // Uses single loads, since the gather instruction is slow on many processors.
  template <class Lanes>
  RLE_SIMD Lanes look_up(const uint32_t* table, Lanes indices) {
    using Pairs [[gnu::vector_size(32)]] = uint64_t;
    const auto pairs = reinterpret_cast<Pairs>(indices);
    const auto at = [=](uint64_t index) { return table[static_cast<uint32_t>(index)]; };
    const uint64_t a = pairs[0], b = pairs[1], c = pairs[2], d = pairs[3];
    return Lanes{at(a), at(a >> 32), at(b), at(b >> 32), at(c), at(c >> 32), at(d), at(d >> 32)};
  }

  template <class Lanes>
  RLE_SIMD void store_low_bytes(Lanes lanes, uint8_t* out) {
    const __m256i bytes =
        _mm256_shuffle_epi8(reinterpret_cast<__m256i>(lanes), _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(
        out, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
  }

 private:
  RLE_SIMD __m256i load(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  }
  RLE_SIMD __m128i load_half(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  }

  // Lists eight bits, and moves `first` on to the next eight.
  RLE_SIMD void list_byte(uint64_t bits, __m128i& first, uint16_t* out) {
    const __m128i indices = _mm_cvtepu8_epi16(_mm_loadu_si64(kBitTable<uint8_t, 8>.rows[bits]));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_add_epi16(indices, first));
    // The addition saturates, since GCC would turn a plain one into a broadcast for each byte.
    first = _mm_adds_epu16(first, _mm_set1_epi16(8));
  }

  template <class T>
  RLE_SIMD void compress_eight(const T* from, uint64_t bits, T* out) {
    if constexpr (sizeof(T) == 1) {
      _mm_storeu_si64(out, _mm_shuffle_epi8(_mm_loadu_si64(from),
                                            _mm_loadu_si64(kBitTable<uint8_t, 8>.rows[bits])));
    } else if constexpr (sizeof(T) == 2) {
      const __m128i order = load_half(kBitTable<uint8_t, 8, 2>.rows[bits]);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_shuffle_epi8(load_half(from), order));
    } else {
      constexpr int kLanes = kCompressLanes<T>;
#pragma GCC unroll 2
      for (int first = 0; first < 8; first += kLanes, bits >>= kLanes) {
        const uint64_t lane_mask = bits & ((1U << kLanes) - 1);
        const __m256i order = load(kBitTable<uint32_t, kLanes, 8 / kLanes>.rows[lane_mask]);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                            _mm256_permutevar8x32_epi32(load(from + first), order));
        out += count_bits(lane_mask);
      }
    }
  }

  // All ones in each lane that passes kAbove, or that fails another test.
  template <Predicate kPredicate, class T>
  RLE_SIMD __m256i compare(const T* elements, const T* other, T constant, int first) {
    using Signed = std::make_signed_t<T>;
    using Lanes [[gnu::vector_size(32)]] = Signed;
    const auto lanes = reinterpret_cast<Lanes>(load(elements + first));
    if constexpr (kPredicate == Predicate::kAnyBit) {
      return reinterpret_cast<__m256i>((lanes & static_cast<Signed>(constant)) == 0);
    } else if constexpr (kPredicate == Predicate::kAbove) {
      constexpr auto kMagnitude = static_cast<Signed>(static_cast<T>(~T{0}) >> 1);
      return reinterpret_cast<__m256i>((lanes & kMagnitude) > static_cast<Signed>(constant));
    } else if constexpr (compares_bools(kPredicate)) {
      const auto others = reinterpret_cast<Lanes>(load(other + first));
      return _mm256_cmpeq_epi8(reinterpret_cast<__m256i>(lanes == 0),
                               reinterpret_cast<__m256i>(others == 0));
    } else {
      return reinterpret_cast<__m256i>(lanes == reinterpret_cast<Lanes>(load(other + first)));
    }
  }

  // Eight results in 32-bit lanes.
  template <Predicate kPredicate, class T>
  RLE_SIMD __m256i compare_eight(const T* elements, const T* other, T constant, int first) {
    const __m256i low = compare<kPredicate>(elements, other, constant, first);
    if constexpr (sizeof(T) == 4) return low;
    const __m256i high = compare<kPredicate>(elements, other, constant, first + 4);
    return _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xD8);
  }

  // Narrows 32 results to bytes. Packing works within 128-bit halves, which the permutes undo.
  template <Predicate kPredicate, class T>
  RLE_SIMD uint64_t half_word(const T* elements, const T* other, T constant, int first) {
    __m256i bytes;
    if constexpr (sizeof(T) == 1) {
      bytes = compare<kPredicate>(elements, other, constant, first);
    } else if constexpr (sizeof(T) == 2) {
      bytes = _mm256_packs_epi16(compare<kPredicate>(elements, other, constant, first),
                                 compare<kPredicate>(elements, other, constant, first + 16));
      bytes = _mm256_permute4x64_epi64(bytes, 0xD8);
    } else {
      bytes = _mm256_packs_epi16(
          _mm256_packs_epi32(compare_eight<kPredicate>(elements, other, constant, first),
                             compare_eight<kPredicate>(elements, other, constant, first + 8)),
          _mm256_packs_epi32(compare_eight<kPredicate>(elements, other, constant, first + 16),
                             compare_eight<kPredicate>(elements, other, constant, first + 24)));
      bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    }
    return static_cast<uint32_t>(_mm256_movemask_epi8(bytes));
  }
};

RLE_SIMD_END
