#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace rle::cpu {

// A row of a square block is 16 bytes, a vector size that every processor shuffles well.
template <class T>
inline constexpr int kTransposeSide = 16 / sizeof(T);

template <int kFirst, class Vector, int... kLanes>
Vector interleave(Vector a, Vector b, std::integer_sequence<int, kLanes...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLanes / 2 + kLanes % 2 * sizeof...(kLanes))...);
}

// Pitches are in elements.
template <class T>
void transpose_block(const T* from, int64_t from_pitch, T* to, int64_t to_pitch) {
  constexpr int kSide = kTransposeSide<T>;
  if constexpr (kSide == 1) {
    *to = *from;
  } else {
    using Vector [[gnu::vector_size(16)]] = T;
    constexpr auto kLanes = std::make_integer_sequence<int, kSide>();
    Vector rows[kSide];
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) std::memcpy(&rows[row], from + row * from_pitch, 16);
    // Each round of interleaving moves one bit of the row number into the column number.
#pragma GCC unroll 4
    for (int round = 1; round < kSide; round *= 2) {
      Vector mixed[kSide];
#pragma GCC unroll 8
      for (int row = 0; row < kSide / 2; ++row) {
        mixed[2 * row] = interleave<0>(rows[row], rows[row + kSide / 2], kLanes);
        mixed[2 * row + 1] = interleave<kSide / 2>(rows[row], rows[row + kSide / 2], kLanes);
      }
#pragma GCC unroll 16
      for (int row = 0; row < kSide; ++row) rows[row] = mixed[row];
    }
#pragma GCC unroll 16
    for (int row = 0; row < kSide; ++row) std::memcpy(to + row * to_pitch, &rows[row], 16);
  }
}

}  // namespace rle::cpu
