// Which elements the mask step marks. Every test is on bits, so none needs the dtype.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/numbers.h"

namespace rle {

enum class Predicate : uint8_t {
  kEndsRun,      // Differs from the next element, or is the last of its item.
  kDiffers,      // Differs from the element of the reference.
  kAnyBit,       // Has one of Selector::bits set.
  kAbove,        // Has a magnitude above the threshold, or is NaN.
  kAboveFnuz,    // The same, for the float8 formats whose NaN has the bits of -0.0.
  kEndsBoolRun,  // kEndsRun and kDiffers for bools. See Note [Bools] in core/bits.h.
  kBoolDiffers,
};

RLE_HOST_DEVICE constexpr bool ends_runs(Predicate predicate) {
  return predicate == Predicate::kEndsRun || predicate == Predicate::kEndsBoolRun;
}

RLE_HOST_DEVICE constexpr bool has_reference(Predicate predicate) {
  return predicate == Predicate::kDiffers || predicate == Predicate::kBoolDiffers;
}

// Whether the predicate compares two elements, and not an element with a constant.
RLE_HOST_DEVICE constexpr bool is_paired(Predicate predicate) {
  return ends_runs(predicate) || has_reference(predicate);
}

RLE_HOST_DEVICE constexpr bool compares_bools(Predicate predicate) {
  return predicate == Predicate::kEndsBoolRun || predicate == Predicate::kBoolDiffers;
}

// A number in host memory, or one element of device memory that the kernels load.
struct Threshold {
  double value = 0;
  const void* on_device = nullptr;
  Dtype dtype = Dtype::kFloat64;

  RLE_HOST_DEVICE double load() const {
    return on_device != nullptr ? load_real(on_device, 0, dtype) : value;
  }
};

// The greatest magnitude, as bits of `dtype`, that is not above the threshold. Floats of one sign
// order as their bits do, with NaN on top. A negative or NaN threshold gives -1, keeping all.
RLE_HOST_DEVICE int64_t magnitude_limit(double threshold, Dtype dtype) {
  if (!(threshold >= 0)) return -1;
  if (threshold == 0) return 0;
  const auto narrow = static_cast<float>(threshold);
  switch (dtype) {
    case Dtype::kFloat64:
      return same_bits<int64_t>(threshold);
    case Dtype::kFloat32:
      return same_bits<int32_t>(narrow);
    case Dtype::kBFloat16:
      return float_to_bfloat16(narrow);
    case Dtype::kFloat16:
      return float_to_float16(narrow);
    default:
      return last_at_most(0, 0x80, 0, [=](int64_t code) {
        return float8_to_float(static_cast<uint8_t>(code), dtype) <= narrow ? 0 : 1;
      });
  }
}

// The bits that make an element of `dtype` nonzero: all but the signs of floats.
constexpr Bits128 nonzero_bits(Dtype dtype) {
  constexpr uint64_t kAll = ~uint64_t{0};
  if (dtype == Dtype::kComplex128) return {kAll >> 1, kAll >> 1};
  if (dtype == Dtype::kComplex64) return {0x7FFFFFFF7FFFFFFF, 0};
  if (dtype == Dtype::kFloat4E2M1FNX2) return {0x77, 0};
  if (is_real_floating(dtype) && !is_fnuz(dtype)) return {kAll >> (65 - 8 * width_of(dtype)), 0};
  return {kAll, kAll};
}

struct Selector {
  Predicate predicate;
  Dtype dtype;  // The dtype of the tensor that is tested.
  Bits128 bits{};
  Threshold threshold{};

  static Selector run_ends(Dtype dtype) {
    return {dtype == Dtype::kBool ? Predicate::kEndsBoolRun : Predicate::kEndsRun, dtype};
  }
  static Selector changed(Dtype dtype) {
    return {dtype == Dtype::kBool ? Predicate::kBoolDiffers : Predicate::kDiffers, dtype};
  }
  static Selector nonzero(Dtype dtype) { return {Predicate::kAnyBit, dtype, nonzero_bits(dtype)}; }
  static Selector any_bit(Dtype dtype) {
    return {Predicate::kAnyBit, dtype, nonzero_bits(Dtype::kUInt64)};
  }
  static Selector above(Dtype dtype, Threshold threshold) {
    return {is_fnuz(dtype) ? Predicate::kAboveFnuz : Predicate::kAbove, dtype, {}, threshold};
  }

  // What a kernel compares with: the bits for kAnyBit, or the magnitude limit in `low`.
  RLE_HOST_DEVICE Bits128 constant() const {
    if (predicate != Predicate::kAbove && predicate != Predicate::kAboveFnuz) return bits;
    return {static_cast<uint64_t>(magnitude_limit(threshold.load(), dtype)), 0};
  }
};

template <class T>
RLE_HOST_DEVICE T narrow_bits(Bits128 bits) {
  if constexpr (std::is_same_v<T, Bits128>) {
    return bits;
  } else {
    return static_cast<T>(bits.low);
  }
}

// The one definition of each test. `other` is the next or reference element, or the constant.
template <Predicate kPredicate, class T>
RLE_HOST_DEVICE bool passes(T element, T other) {
  if constexpr (compares_bools(kPredicate)) {
    return (element == 0) != (other == 0);
  } else if constexpr (is_paired(kPredicate)) {
    return !(element == other);
  } else if constexpr (kPredicate == Predicate::kAnyBit) {
    return !(static_cast<T>(element & other) == T{});
  } else {
    using Signed = std::make_signed_t<T>;
    constexpr T kMagnitude = static_cast<T>(~T{0}) >> 1;
    const bool above = static_cast<Signed>(element & kMagnitude) > static_cast<Signed>(other);
    return above || (kPredicate == Predicate::kAboveFnuz && element == static_cast<T>(~kMagnitude));
  }
}

// Calls `body.operator()<kPredicate, T>()` for the selector's test and width.
template <class Body>
[[gnu::always_inline]] inline void with_predicate(const Selector& selector, const Body& body) {
  with_width(width_of(selector.dtype), [&]<class T>() __attribute__((always_inline)) {
    if (selector.predicate == Predicate::kEndsRun)
      return body.template operator()<Predicate::kEndsRun, T>();
    if (selector.predicate == Predicate::kDiffers)
      return body.template operator()<Predicate::kDiffers, T>();
    if (selector.predicate == Predicate::kAnyBit)
      return body.template operator()<Predicate::kAnyBit, T>();
    if constexpr (sizeof(T) == 1) {
      if (selector.predicate == Predicate::kAboveFnuz)
        return body.template operator()<Predicate::kAboveFnuz, T>();
      if (selector.predicate == Predicate::kEndsBoolRun)
        return body.template operator()<Predicate::kEndsBoolRun, T>();
      if (selector.predicate == Predicate::kBoolDiffers)
        return body.template operator()<Predicate::kBoolDiffers, T>();
    }
    if constexpr (sizeof(T) <= 8) body.template operator()<Predicate::kAbove, T>();
  });
}

}  // namespace rle
