// Software twins of the AVX-512 intrinsics that the kernels use, so that any processor with AVX2
// can test them. RLE_EMULATE_AVX512 puts this header before the compiler's own.
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>

#include <cstdint>
#include <cstring>

namespace software_avx512 {

struct Vector {
  unsigned char bytes[64];

  template <class T>
  T get(int lane) const {
    T value;
    std::memcpy(&value, bytes + lane * sizeof(T), sizeof(T));
    return value;
  }
};

template <class T, class Lane>
Vector make(const Lane& lane_at) {
  Vector vector;
  for (int lane = 0; lane < 64 / sizeof(T); ++lane) {
    const auto value = static_cast<T>(lane_at(lane));
    std::memcpy(vector.bytes + lane * sizeof(T), &value, sizeof(T));
  }
  return vector;
}

template <class T, class Lane>
uint64_t mask_of(const Lane& lane_at) {
  uint64_t mask = 0;
  for (int lane = 0; lane < 64 / sizeof(T); ++lane) mask |= uint64_t{lane_at(lane)} << lane;
  return mask;
}

inline Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, 64);
  return vector;
}

inline void store(void* to, Vector vector) { std::memcpy(to, &vector, 64); }

inline Vector bit_and(Vector a, Vector b) {
  return make<uint64_t>([&](int i) { return a.get<uint64_t>(i) & b.get<uint64_t>(i); });
}

inline Vector bit_xor(Vector a, Vector b) {
  return make<uint64_t>([&](int i) { return a.get<uint64_t>(i) ^ b.get<uint64_t>(i); });
}

template <class T>
Vector repeat(T value) {
  return make<T>([&](int) { return value; });
}

template <class T>
Vector add(Vector a, Vector b) {
  return make<T>([&](int i) { return a.get<T>(i) + b.get<T>(i); });
}

inline Vector shift_words_left(Vector a, int bits) {
  return make<uint16_t>([&](int i) { return a.get<uint16_t>(i) << bits; });
}

inline Vector shift_words_right(Vector a, int bits) {
  return make<uint16_t>([&](int i) { return a.get<uint16_t>(i) >> bits; });
}

inline Vector permute_words(Vector indices, Vector a) {
  return make<uint16_t>([&](int i) { return a.get<uint16_t>(indices.get<uint16_t>(i) % 32); });
}

// Moves one half to the start.
inline Vector half(Vector a, int which) {
  return make<uint64_t>([&](int i) { return i < 4 ? a.get<uint64_t>(4 * which + i) : 0; });
}

inline Vector widen_bytes(Vector a) {
  return make<uint16_t>([&](int i) { return a.get<uint8_t>(i); });
}

template <class T>
uint64_t test(Vector a, Vector b) {
  return mask_of<T>([&](int i) { return (a.get<T>(i) & b.get<T>(i)) != 0; });
}

template <class T>
uint64_t greater(Vector a, Vector b) {
  return mask_of<T>([&](int i) { return a.get<T>(i) > b.get<T>(i); });
}

// The marked lanes of `a`, followed by the remaining lanes of `rest`.
template <class T>
Vector compress(Vector rest, uint64_t mask, Vector a) {
  int used = 0;
  for (int lane = 0; lane < 64 / sizeof(T); ++lane) {
    if ((mask >> lane & 1) == 0) continue;
    std::memcpy(rest.bytes + used++ * sizeof(T), a.bytes + lane * sizeof(T), sizeof(T));
  }
  return rest;
}

}  // namespace software_avx512

#define __m512i software_avx512::Vector
#define _mm512_loadu_si512 software_avx512::load
#define _mm512_storeu_si512 software_avx512::store
#define _mm512_and_si512 software_avx512::bit_and
#define _mm512_xor_si512 software_avx512::bit_xor
#define _mm512_add_epi16 software_avx512::add<uint16_t>
#undef _mm512_slli_epi16
#undef _mm512_srli_epi16
#undef _mm512_extracti32x8_epi32
#define _mm512_slli_epi16 software_avx512::shift_words_left
#define _mm512_srli_epi16 software_avx512::shift_words_right
#define _mm512_permutexvar_epi16 software_avx512::permute_words
#define _mm512_extracti32x8_epi32 software_avx512::half
#define _mm512_cvtepu8_epi16 software_avx512::widen_bytes
#define _mm512_set1_epi8 software_avx512::repeat<int8_t>
#define _mm512_set1_epi16 software_avx512::repeat<int16_t>
#define _mm512_set1_epi32 software_avx512::repeat<int32_t>
#define _mm512_set1_epi64 software_avx512::repeat<int64_t>
#define _mm512_test_epi8_mask software_avx512::test<int8_t>
#define _mm512_test_epi16_mask software_avx512::test<int16_t>
#define _mm512_test_epi32_mask software_avx512::test<int32_t>
#define _mm512_test_epi64_mask software_avx512::test<int64_t>
#define _mm512_cmpgt_epi8_mask software_avx512::greater<int8_t>
#define _mm512_cmpgt_epi16_mask software_avx512::greater<int16_t>
#define _mm512_cmpgt_epi32_mask software_avx512::greater<int32_t>
#define _mm512_cmpgt_epi64_mask software_avx512::greater<int64_t>
#define _mm512_mask_compress_epi8 software_avx512::compress<int8_t>
#define _mm512_mask_compress_epi16 software_avx512::compress<int16_t>
#define _mm512_mask_compress_epi32 software_avx512::compress<int32_t>
#define _mm512_mask_compress_epi64 software_avx512::compress<int64_t>
