// Deals the units of slices out to threads, in the order of memory.
#pragma once

#include "core/segments/slices.h"
#include "cuda/staging.h"

namespace rle::cuda {

// Divides by multiplying wherever the numbers allow.
struct WideDivider {
  int64_t divisor;
  Divider narrow;
  bool is_narrow;

  // For numbers below `limit`.
  static WideDivider by(int64_t divisor, int64_t limit) {
    return {divisor, Divider::by(clamped<int64_t>(divisor, 2, INT32_MAX)), limit <= INT32_MAX};
  }

  RLE_DEVICE int64_t divide(int64_t number) const {
    if (divisor == 1) return number;
    return is_narrow ? narrow.divide(static_cast<uint32_t>(number)) : number / divisor;
  }
};

// Neighbouring indices take the units of a line, and then the same line of the next slice.
// See line_length.
struct UnitOrder {
  int64_t total;
  WideDivider per_line;
  WideDivider per_slices;

  struct Unit {
    int64_t slice;
    int64_t unit;
  };

  // For `count` slices that are shaped as those of `major` and `other`.
  static UnitOrder of(int64_t count, const Slices& major, const Slices& other) {
    const int64_t total = count * major.size;
    return {total, WideDivider::by(line_length(major, other), total),
            WideDivider::by(count, total)};
  }

  RLE_DEVICE Unit operator[](int64_t index) const {
    const int64_t lines = per_line.divide(index);
    const int64_t line = per_slices.divide(lines);
    return {lines - line * per_slices.divisor, index - (lines - line) * per_line.divisor};
  }
};

// Units of 16 bytes are aligned, unlike elements of that width.
template <class T>
RLE_DEVICE T load_unit(const Slices& slices, int64_t slice, int64_t unit) {
  const T* address = slices.at<T>(slice, slices.offset(unit));
  if constexpr (sizeof(T) == sizeof(Vector)) {
    return same_bits<T>(load_vector(address));
  } else {
    return *address;
  }
}

template <class T>
RLE_DEVICE void store_unit(const Slices& slices, int64_t slice, int64_t unit, T value) {
  T* address = slices.at<T>(slice, slices.offset(unit));
  if constexpr (sizeof(T) == sizeof(Vector)) {
    store_vector(address, same_bits<Vector>(value));
  } else {
    *address = value;
  }
}

}  // namespace rle::cuda
