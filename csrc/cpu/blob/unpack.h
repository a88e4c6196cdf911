// Unpacking one tile: from a bitmask and values to elements.
#pragma once

#include <cstring>

#include "cpu/blob/tiles.h"
#include "cpu/prefetch.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

// Row b has all ones in the lanes of the set bits of b.
template <class T, int kLanes>
struct LaneTable {
  alignas(64) T rows[1 << kLanes][kLanes]{};

  constexpr LaneTable() {
    for (int bits = 0; bits < 1 << kLanes; ++bits) {
      for (int lane = 0; lane < kLanes; ++lane) {
        rows[bits][lane] = (bits >> lane & 1) != 0 ? static_cast<T>(~T{0}) : T{0};
      }
    }
  }
};

template <class T, int kLanes>
inline constexpr LaneTable<T, kLanes> kLaneTable{};

template <class Lanes>
[[gnu::always_inline]] inline Lanes load_lanes(const void* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof(Lanes));
  return lanes;
}

// Writes 64 elements, and may read 64 values.
template <class Simd, blob::Unmarked kUnmarked, bool kMasked, class T>
[[gnu::always_inline]] inline void unpack_word(const T* values, uint64_t marks, uint64_t flags,
                                               T flag_bit, T* out) {
  constexpr int kLanes = min_of<int>(8, Simd::kStoreBytes / sizeof(T));
  constexpr uint64_t kLowBits = (1U << kLanes) - 1;
  using Lanes [[gnu::vector_size(kLanes * sizeof(T))]] = T;
  const auto& lanes_of = kLaneTable<T, kLanes>.rows;
  flags &= ~marks;
#pragma GCC unroll 16
  for (int first = 0; first < kWordBits; first += kLanes, marks >>= kLanes, flags >>= kLanes) {
    const uint64_t bits = marks & kLowBits;
    Lanes lanes{};
    if constexpr (kMasked) {
      lanes = Simd::template ranked<Lanes>(values, bits);
      values += Simd::count_byte(bits);
      if constexpr (kUnmarked != blob::Unmarked::kNextValue) {
        lanes &= load_lanes<Lanes>(lanes_of[bits]);
      }
    }
    if constexpr (kUnmarked == blob::Unmarked::kFlag) {
      lanes |= load_lanes<Lanes>(lanes_of[flags & kLowBits]) & flag_bit;
    } else if constexpr (kUnmarked == blob::Unmarked::kUnchanged) {
      lanes |= load_lanes<Lanes>(out + first) & ~load_lanes<Lanes>(lanes_of[bits]);
    }
    std::memcpy(out + first, &lanes, sizeof(Lanes));
  }
}

template <class Simd, blob::Unmarked kUnmarked, bool kMasked, class T>
void unpack_tile(const TileUnpacking& how, int size, T* out) {
  const uint64_t* const mask = how.mask;
  const uint64_t* const flags = how.flags;
  const auto marks_at = [=](int word) { return kMasked ? mask[word] : 0; };
  const auto flags_at = [=](int word) {
    return kUnmarked == blob::Unmarked::kFlag ? flags[word] : 0;
  };
  const T flag_bit = narrow_bits<T>(how.flag_bit);
  const T* values = reinterpret_cast<const T*>(how.values);

  int index = 0;
  // A padded copy of the last values, so that vector loads stay within the blob.
  T last_values[2 * kWordBits];
  if constexpr (sizeof(T) <= 8) {
    int64_t readable = how.values_left;
    for (; index + kWordBits <= size; index += kWordBits) {
      if (kMasked && readable < kWordBits) [[unlikely]] {
        std::memset(last_values, 0, sizeof(last_values));
        std::memcpy(last_values, values, readable * sizeof(T));
        values = last_values;
        readable = std::size(last_values);
      }
      const uint64_t marks = marks_at(index / kWordBits);
      prefetch_ahead<kWordBits * sizeof(T)>(out + index);
      if (kMasked) prefetch_ahead<kWordBits * sizeof(T) / 2>(values);
      const uint64_t flagged = flags_at(index / kWordBits);
      // Words without a mark are rare by chance at the density of a bitmask, but common in the dead
      // rows of a layer.
      if (!kMasked || (marks == 0 && kUnmarked != blob::Unmarked::kNextValue)) {
        unpack_word<Simd, kUnmarked, false>(values, 0, flagged, flag_bit, out + index);
        continue;
      }
      unpack_word<Simd, kUnmarked, true>(values, marks, flagged, flag_bit, out + index);
      values += Simd::count_bits(marks);
      readable -= Simd::count_bits(marks);
    }
  }
  for (; index < size; ++index) {
    if ((marks_at(index / kWordBits) >> index % kWordBits & 1) != 0) {
      out[index] = *values++;
    } else if constexpr (kUnmarked == blob::Unmarked::kNextValue) {
      out[index] = *values;
    } else if constexpr (kUnmarked != blob::Unmarked::kUnchanged) {
      out[index] = (flags_at(index / kWordBits) >> index % kWordBits & 1) != 0 ? flag_bit : T{};
    }
  }
}

RLE_SIMD_END
