// The kernels for AVX-512 with VBMI2: Ice Lake, Zen 4 and later. See Note [Instruction sets] in
// target.h.
#ifdef __x86_64__

#define RLE_SIMD_NAMESPACE avx512
#ifdef RLE_EMULATE_AVX512
#define RLE_SIMD_FEATURES "avx2,bmi,bmi2,popcnt"
#else
#define RLE_SIMD_FEATURES "avx2,bmi,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2"
#endif

#include <immintrin.h>

#include <array>
#include <numeric>

#include "cpu/simd/avx2.h"
#include "cpu/simd/instruction_set_for.h"

RLE_SIMD_BEGIN

// Runs still fill with 32-byte stores: an unaligned 64-byte one always spans two cache lines.
struct Avx512 : Avx2 {
  static constexpr const char* kName = "avx512";
  static constexpr bool kListsBytes = true;
  template <class T>
  static constexpr int kCompressLanes = sizeof(T) <= 8 ? 64 / sizeof(T) : 1;

  template <Predicate kPredicate, class T>
  RLE_SIMD uint64_t test(const T* elements, const T* other, T constant) {
    if constexpr (sizeof(T) == 16 || kPredicate == Predicate::kAboveFnuz) {
      return Portable::test<kPredicate>(elements, other, constant);
    } else {
      uint64_t word = 0;
#pragma GCC unroll 8
      for (int first = 0; first < 64; first += 64 / sizeof(T)) {
        const __m512i lanes = _mm512_loadu_si512(elements + first);
        if constexpr (kPredicate == Predicate::kAnyBit) {
          word |= share_bits<T>(lanes, repeat(constant)) << first;
        } else if constexpr (kPredicate == Predicate::kAbove) {
          const __m512i magnitude = repeat<T>(static_cast<T>(~T{0}) >> 1);
          word |= exceed<T>(_mm512_and_si512(lanes, magnitude), repeat(constant)) << first;
        } else if constexpr (compares_bools(kPredicate)) {
          const __m512i others = _mm512_loadu_si512(other);
          word = share_bits<T>(lanes, lanes) ^ share_bits<T>(others, others);
        } else {
          const __m512i changes = _mm512_xor_si512(lanes, _mm512_loadu_si512(other + first));
          word |= share_bits<T>(changes, changes) << first;
        }
      }
      return word;
    }
  }

  RLE_SIMD uint16_t* list_bits(uint64_t word, int base, uint16_t* out) {
    const __m512i indices = marked_indices(word);
    const int count = count_bits(word);
    store_sums(half_of<0>(indices), base, out);
    if (count > 32) store_sums(half_of<1>(indices), base, out + 32);
    return out + count;
  }

  RLE_SIMD uint16_t* list_bytes(uint64_t word, const uint16_t* origins, uint16_t* out) {
    const __m512i starts = _mm512_slli_epi16(_mm512_loadu_si512(origins), 3);
    const __m512i indices = marked_indices(word);
    const int count = count_bits(word);
    _mm512_storeu_si512(out, in_bytes_from(starts, half_of<0>(indices)));
    if (count > 32) _mm512_storeu_si512(out + 32, in_bytes_from(starts, half_of<1>(indices)));
    return out + count;
  }

  template <class T>
  RLE_SIMD void compress(const T* elements, uint64_t word, T* out) {
#pragma GCC unroll 8
    for (int first = 0; first < 64; first += kCompressLanes<T>) {
      out = store_marked(_mm512_loadu_si512(elements + first), word >> first, out);
    }
  }

  template <class T>
  RLE_SIMD int64_t compress_and_list(const T* elements, uint64_t word, T* out, int base,
                                     uint16_t* positions) {
    compress(elements, word, out);
    // Here a branch on the count would mispredict.
    const __m512i indices = marked_indices(word);
    store_sums(half_of<0>(indices), base, positions);
    store_sums(half_of<1>(indices), base, positions + 32);
    return count_bits(word);
  }

 private:
  // The index of each set bit, as bytes.
  RLE_SIMD __m512i marked_indices(uint64_t word) {
    static constexpr auto kIndices = [] {
      std::array<uint8_t, 64> indices{};
      std::iota(indices.begin(), indices.end(), 0);
      return indices;
    }();
    const __m512i lanes = _mm512_loadu_si512(kIndices.data());
    return _mm512_mask_compress_epi8(lanes, word, lanes);
  }

  // Widens 32 bytes.
  template <int kHalf>
  RLE_SIMD __m512i half_of(__m512i bytes) {
    return _mm512_cvtepu8_epi16(_mm512_extracti32x8_epi32(bytes, kHalf));
  }

  RLE_SIMD void store_sums(__m512i indices, int base, uint16_t* out) {
    _mm512_storeu_si512(out, _mm512_add_epi16(indices, repeat(static_cast<uint16_t>(base))));
  }

  // starts[index / 8] + index % 8
  RLE_SIMD __m512i in_bytes_from(__m512i starts, __m512i indices) {
    return _mm512_add_epi16(_mm512_permutexvar_epi16(_mm512_srli_epi16(indices, 3), starts),
                            _mm512_and_si512(indices, repeat(uint16_t{7})));
  }

  template <class T>
  RLE_SIMD __m512i repeat(T value) {
    if constexpr (sizeof(T) == 1) return _mm512_set1_epi8(static_cast<char>(value));
    if constexpr (sizeof(T) == 2) return _mm512_set1_epi16(static_cast<int16_t>(value));
    if constexpr (sizeof(T) == 4) return _mm512_set1_epi32(static_cast<int32_t>(value));
    if constexpr (sizeof(T) == 8) return _mm512_set1_epi64(static_cast<int64_t>(value));
  }

  template <class T>
  RLE_SIMD uint64_t share_bits(__m512i a, __m512i b) {
    if constexpr (sizeof(T) == 1) return _mm512_test_epi8_mask(a, b);
    if constexpr (sizeof(T) == 2) return _mm512_test_epi16_mask(a, b);
    if constexpr (sizeof(T) == 4) return _mm512_test_epi32_mask(a, b);
    if constexpr (sizeof(T) == 8) return _mm512_test_epi64_mask(a, b);
  }

  template <class T>
  RLE_SIMD uint64_t exceed(__m512i a, __m512i b) {
    if constexpr (sizeof(T) == 1) return _mm512_cmpgt_epi8_mask(a, b);
    if constexpr (sizeof(T) == 2) return _mm512_cmpgt_epi16_mask(a, b);
    if constexpr (sizeof(T) == 4) return _mm512_cmpgt_epi32_mask(a, b);
    if constexpr (sizeof(T) == 8) return _mm512_cmpgt_epi64_mask(a, b);
  }

  // Stores a whole vector that begins with the marked lanes, and returns the end of the marked
  // lanes. It compresses into a register with merge masking, as the forms that store or zero are
  // slow on Zen.
  template <class T>
  RLE_SIMD T* store_marked(__m512i lanes, uint64_t bits, T* out) {
    bits &= ~uint64_t{0} >> (64 - kCompressLanes<T>);
    if constexpr (sizeof(T) == 1) lanes = _mm512_mask_compress_epi8(lanes, bits, lanes);
    if constexpr (sizeof(T) == 2) lanes = _mm512_mask_compress_epi16(lanes, bits, lanes);
    if constexpr (sizeof(T) == 4) lanes = _mm512_mask_compress_epi32(lanes, bits, lanes);
    if constexpr (sizeof(T) == 8) lanes = _mm512_mask_compress_epi64(lanes, bits, lanes);
    _mm512_storeu_si512(out, lanes);
    return out + count_bits(bits);
  }
};

RLE_SIMD_END

namespace rle::cpu {

extern const InstructionSet kAvx2;

extern constexpr InstructionSet kAvx512 = avx512::InstructionSetFor<avx512::Avx512>::table([] {
#ifdef RLE_EMULATE_AVX512
  return kAvx2.supported();
#else
  return kAvx2.supported() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi2");
#endif
});

}  // namespace rle::cpu

#endif
