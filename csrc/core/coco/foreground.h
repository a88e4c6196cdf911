// Which pixels are foreground. Both tests are on bits, so kernels need only the dtype's width.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/dtype.h"
#include "core/integers.h"

namespace rle::coco {

// The value of an element of any real dtype. A long double has enough digits for 64-bit integers.
long double exact_value(const void* element, Dtype dtype);

struct Foreground {
  // `count` consecutive bit patterns, starting at `first`.
  struct Range {
    uint64_t first;
    uint64_t count;

    template <class T>
    RLE_HOST_DEVICE bool has(T pixel) const {
      return static_cast<T>(pixel - static_cast<T>(first)) < static_cast<T>(count);
    }
  };

  int width;
  bool thresholded;
  uint64_t bits;  // Without a threshold: the bits that make a pixel nonzero.
  // With a threshold: the bit patterns of the values above it. Among patterns with the same top
  // bit, the value is monotonic, so they form one range with that bit clear and one with it set.
  Range top_clear;
  Range top_set;

  // Whether the encoder also looks out for pixels that are `unusual`.
  bool watches = false;
  // With a threshold, the bit patterns of infinity. Without one, the patterns of all values from 1
  // on.
  Range watched{};
  int fraction_bits = 0;

  // All three take a dtype that is_real_number. For `nonzero`, a float is unusual if it is
  // negative, fractional or NaN.
  static Foreground nonzero(Dtype dtype);
  // As in torch's comparisons, the threshold is rounded to a floating dtype, or to float32 for
  // float8. Integers compare exactly.
  static Foreground above(Dtype dtype, long double threshold);
  // Each pixel is rounded to float32 instead, and is unusual if that gives +infinity.
  static Foreground above_as_float(Dtype dtype, float threshold);

  template <bool kThresholded, class T>
  RLE_HOST_DEVICE bool has(T pixel) const {
    if constexpr (kThresholded) {
      const bool in_clear = top_clear.has(pixel);
      const bool in_set = top_set.has(pixel);
      return in_clear || in_set;
    } else {
      return (pixel & static_cast<T>(bits)) != 0;
    }
  }

  template <bool kThresholded, class T>
  RLE_HOST_DEVICE bool unusual(T pixel) const {
    if constexpr (kThresholded) {
      return watched.has(pixel);
    } else {
      // Each doubling from 1 on moves one more bit of the fraction in front of the point.
      const auto doublings = static_cast<T>(pixel - static_cast<T>(watched.first)) >> fraction_bits;
      const auto fraction = static_cast<T>((T{1} << fraction_bits) - 1);
      const int whole_bits = min_of(static_cast<int>(doublings), fraction_bits);
      return has<false>(pixel) && (!watched.has(pixel) || (pixel & fraction >> whole_bits) != 0);
    }
  }
};

// Calls `body.operator()<kThresholded, T>()`.
template <class Body>
[[gnu::always_inline]] inline void with_foreground(const Foreground& foreground, const Body& body) {
  with_width(foreground.width, [&]<class T>() __attribute__((always_inline)) {
    if constexpr (sizeof(T) <= 8) {
      if (foreground.thresholded) return body.template operator()<true, T>();
      body.template operator()<false, T>();
    }
  });
}

}  // namespace rle::coco
