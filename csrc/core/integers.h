#pragma once

#include <cstdint>

#include "core/macros.h"

namespace rle {

inline constexpr int64_t kInt64Max = INT64_MAX;

RLE_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// By value, unlike std::min, so that device code can pass constants.
template <class T>
RLE_HOST_DEVICE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
RLE_HOST_DEVICE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

template <class T>
RLE_HOST_DEVICE constexpr T clamped(T value, T low, T high) {
  return min_of(max_of(value, low), high);
}

// Adds two non-negative numbers, stopping at kInt64Max. Associative, so scans may use it.
RLE_HOST_DEVICE constexpr int64_t saturating_add(int64_t a, int64_t b) {
  return a > kInt64Max - b ? kInt64Max : a + b;
}

// The last index in [low, high) whose key is at most `target`, or `low`. Keys must not decrease.
template <class Key>
RLE_HOST_DEVICE int64_t last_at_most(int64_t low, int64_t high, int64_t target, const Key& key) {
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    if (key(middle) <= target) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace rle
