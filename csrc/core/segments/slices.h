// A tensor as its slices along one dim.
#pragma once

#include <initializer_list>
#include <span>

#include "core/layout.h"
#include "core/selector.h"

namespace rle {

// Sizes and strides count units of `width` bytes. A unit need not be an element: see widen_units.
struct Slices {
  char* data;
  int64_t count;
  int64_t stride;
  int64_t size;  // The units in each slice.
  int width;
  Layout layout;  // The layout of each slice.

  // The arguments are in torch's order and count elements, each of which has `parts` units.
  static Slices of(char* data, std::span<const int64_t> sizes, std::span<const int64_t> strides,
                   int64_t dim, int width, int parts);

  RLE_HOST_DEVICE int64_t offset(int64_t unit) const { return layout.locate(unit).offset; }

  template <class T>
  RLE_HOST_DEVICE T* at(int64_t slice, int64_t offset) const {
    return reinterpret_cast<T*>(data) + slice * stride + offset;
  }
};

// Joins neighbouring units into the widest, of up to 16 bytes, that suit all operands.
void widen_units(std::initializer_list<Slices*> operands);

// Kernels cut slices into lines, whose units are evenly spaced in both operands, and take the same
// line of neighbouring slices together. This gives the length that follows the memory of `major`.
inline int64_t line_length(const Slices& major, const Slices& other) {
  if (major.count > 1 && major.stride > 0 && major.stride < major.layout.strides[0]) return 1;
  return min_of(major.layout.sizes[0], other.layout.sizes[0]);
}

// Finds the slices in which any unit passes a test.
struct SliceTest {
  // Never one that ends runs. Run ends use the slices, shifted by one, as the reference.
  Predicate predicate;
  Slices tested;
  Slices reference;         // The tested slices again, unless the predicate has a reference.
  Bits128 bits;             // For kAnyBit.
  const int64_t* limit;     // For a threshold: its magnitude_limit.
  uint8_t* flags;           // Zeroed beforehand. A slice that passes gets a 1.
  bool flags_next = false;  // The flag after those of the slices gets a 1 too.

  // Widens the units where the predicate allows.
  void widen();

  template <class T>
  RLE_HOST_DEVICE T constant() const {
    return narrow_bits<T>(limit != nullptr ? Bits128{static_cast<uint64_t>(*limit), 0} : bits);
  }
};

// Nonzero if any element of a unit passes. Unlike bools, such results can be joined in whole
// vectors.
template <Predicate kPredicate, class T>
RLE_HOST_DEVICE T passing_bits(T unit, T other) {
  if constexpr (kPredicate == Predicate::kDiffers) {
    return static_cast<T>(unit ^ other);
  } else if constexpr (kPredicate == Predicate::kAnyBit) {
    return static_cast<T>(unit & other);
  } else if constexpr (kPredicate == Predicate::kBoolDiffers) {
    return static_cast<T>(as_bools(unit) ^ as_bools(other));
  } else {
    return static_cast<T>(passes<kPredicate>(unit, other));
  }
}

template <auto kValue>
using Constant = std::integral_constant<decltype(kValue), kValue>;

// Calls body(Constant) with the predicate of a SliceTest whose units are T.
template <class T, class Body>
RLE_HOST_DEVICE void with_unit_predicate(Predicate predicate, const Body& body) {
  if (predicate == Predicate::kDiffers) body(Constant<Predicate::kDiffers>{});
  if (predicate == Predicate::kBoolDiffers) body(Constant<Predicate::kBoolDiffers>{});
  if (predicate == Predicate::kAnyBit) body(Constant<Predicate::kAnyBit>{});
  if constexpr (sizeof(T) <= 8) {
    if (predicate == Predicate::kAbove) body(Constant<Predicate::kAbove>{});
  }
  if constexpr (sizeof(T) == 1) {
    if (predicate == Predicate::kAboveFnuz) body(Constant<Predicate::kAboveFnuz>{});
  }
}

// Turns numbers into indices among `count` things, or -1. See Note [Bounds] in bounds.h.
struct Numbering {
  const int64_t* numbers;
  int64_t count;

  RLE_HOST_DEVICE int64_t operator[](int64_t index) const {
    const int64_t number = numbers[index];
    return number >= 1 && number <= count ? number - 1 : -1;
  }
};

// Slice i of `to` becomes the slice of `from` with the number numbers[i], or zeros.
struct SliceCopy {
  Slices to;
  Slices from;
  const int64_t* numbers;
  bool bools;  // Writes them as 0 or 1. See Note [Bools] in core/bits.h.

  RLE_HOST_DEVICE Numbering sources() const { return {numbers, from.count}; }
};

}  // namespace rle
