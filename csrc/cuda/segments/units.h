// Deals the units of slices out to threads, in the order of memory.
#pragma once

#include <type_traits>

#include "core/segments/slices.h"
#include "cuda/staging.h"

namespace rle::cuda {

// Most calls are plain: they have under 2^31 units, and slices of at most two dims that are not
// contiguous with each other. Their kernels count in 32 bits, and divide by multiplying.
inline bool is_plain(int64_t count, const Slices& a, const Slices& b) {
  constexpr int64_t kMost = INT32_MAX - (1 << 16);  // The last block's indices must fit too.
  return count * a.size <= kMost && a.layout.rank <= 2 && b.layout.rank <= 2;
}

template <bool kPlain>
struct Divisor {
  using Index = std::conditional_t<kPlain, uint32_t, int64_t>;

  Index divisor;
  Divider divider;

  static Divisor of(int64_t divisor) {
    return {static_cast<Index>(divisor), Divider::by(clamped<int64_t>(divisor, 2, INT32_MAX))};
  }

  RLE_DEVICE Index divide(Index number) const {
    if constexpr (kPlain) {
      return divisor == 1 ? number : divider.divide(number);
    } else {
      return number / divisor;
    }
  }
};

// Neighbouring indices take the units of a line, and then the same line of the next slice.
// See line_length.
template <bool kPlain>
struct UnitOrder {
  using Index = typename Divisor<kPlain>::Index;

  Index total;
  Divisor<kPlain> per_line;
  Divisor<kPlain> per_slices;

  struct Unit {
    Index slice;
    Index unit;
  };

  static UnitOrder of(int64_t count, int64_t size, int64_t line) {
    return {static_cast<Index>(count * size), Divisor<kPlain>::of(line),
            Divisor<kPlain>::of(count)};
  }

  RLE_DEVICE Unit operator[](Index index) const {
    const Index lines = per_line.divide(index);
    const Index line = per_slices.divide(lines);
    return {lines - line * per_slices.divisor, index - (lines - line) * per_line.divisor};
  }
};

// Finds the units of one operand.
template <bool kPlain>
struct UnitPlaces {
  using Index = typename Divisor<kPlain>::Index;

  Divisor<kPlain> per_row;
  int64_t row_jump;

  static UnitPlaces of(const Slices& slices) {
    const Layout& layout = slices.layout;
    return {Divisor<kPlain>::of(layout.sizes[0]),
            layout.rank > 1 ? layout.strides[1] - layout.sizes[0] * layout.strides[0] : 0};
  }

  // `slices` must be the ones that were passed to `of`.
  RLE_DEVICE int64_t offset(const Slices& slices, Index unit) const {
    if constexpr (kPlain) {
      const int64_t along = unit * slices.layout.strides[0];
      return row_jump == 0 ? along : along + per_row.divide(unit) * row_jump;
    } else {
      return slices.offset(unit);
    }
  }
};

// Units of 16 bytes are aligned, unlike elements of that width.
template <class T>
RLE_DEVICE T load_unit(const T* address) {
  if constexpr (sizeof(T) == sizeof(Vector)) {
    return same_bits<T>(load_vector(address));
  } else {
    return *address;
  }
}

template <class T>
RLE_DEVICE void store_unit(T* address, T value) {
  if constexpr (sizeof(T) == sizeof(Vector)) {
    store_vector(address, same_bits<Vector>(value));
  } else {
    *address = value;
  }
}

}  // namespace rle::cuda
