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

#include "cpu/simd/avx2.h"
#include "cpu/simd/instruction_set_for.h"

RLE_SIMD_BEGIN

struct Avx512 : Avx2 {
  static constexpr const char* kName = "avx512";
  // Runs still fill with 32-byte stores: an unaligned 64-byte one always spans two cache lines.
  static constexpr int kListAboveBitsPerWord = 1;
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
    static constexpr uint16_t kLanes[32] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                            11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                            22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
#pragma GCC unroll 2
    for (int first = 0; first < 64; first += 32) {
      const __m512i positions =
          _mm512_add_epi16(_mm512_loadu_si512(kLanes), repeat(static_cast<uint16_t>(base + first)));
      out = store_marked(positions, word >> first, out);
    }
    return out;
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
    return list_bits(word, base, positions) - positions;
  }

 private:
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

  // Stores a whole vector that begins with the marked lanes, and returns the end of those. It
  // compresses into a register with merge masking, as the forms that store or zero are slow on Zen.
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
