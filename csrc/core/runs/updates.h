// What patch_, add_ and gathering do at one kept position.
#pragma once

#include <cstdint>

#include "core/numbers.h"

namespace rle {

enum class Action : uint8_t { kPatch, kAdd, kGather };

struct Update {
  Action action;
  // The factor of kAdd, as an integer for bool and integer dtypes and as a number for the others.
  int64_t integer_alpha = 1;
  double real_alpha = 1;
  double imaginary_alpha = 0;
  // If set, the factor is instead this one element of device memory.
  const void* on_device = nullptr;
  Dtype alpha_dtype = Dtype::kFloat64;

  // A copy of this update in which the factor has been read from device memory.
  RLE_HOST_DEVICE Update loaded() const {
    if (on_device == nullptr) return *this;
    const Dtype real = real_part_of(alpha_dtype);
    const Dtype exact = alpha_dtype == Dtype::kUInt64 ? Dtype::kInt64 : alpha_dtype;
    const bool whole = alpha_dtype == Dtype::kBool || is_integer(alpha_dtype);
    return {action, whole ? load_integer(on_device, 0, exact) : 0, load_real(on_device, 0, real),
            is_complex(alpha_dtype) ? load_real(on_device, 1, real) : 0};
  }
};

// Each rule is called with the dense element and the entry's value. It changes the element, or the
// value if the rule has kChangesValue.

template <class T>
struct Patch {
  using Element = T;
  RLE_HOST_DEVICE void operator()(T& dense, const T& value) const { dense = value; }
};

template <class T>
struct Gather {
  using Element = T;
  static constexpr bool kChangesValue = true;
  RLE_HOST_DEVICE void operator()(const T& dense, T& value) const { value = dense; }
};

struct AddBool {
  using Element = uint8_t;
  bool alpha;
  RLE_HOST_DEVICE void operator()(uint8_t& dense, uint8_t value) const {
    dense = dense != 0 || (alpha && value != 0) ? 1 : 0;
  }
};

// Unsigned arithmetic wraps to the same bits as signed.
template <class T>
struct AddInteger {
  using Element = T;
  uint64_t alpha;
  RLE_HOST_DEVICE void operator()(T& dense, T value) const {
    dense = static_cast<T>(dense + alpha * value);
  }
};

template <class T>
struct AddReal {
  using Element = T;
  T alpha;
  RLE_HOST_DEVICE void operator()(T& dense, T value) const { dense += alpha * value; }
};

struct AddFloat16 {
  using Element = uint16_t;
  float alpha;
  RLE_HOST_DEVICE void operator()(uint16_t& dense, uint16_t value) const {
    dense = float_to_float16(float16_to_float(dense) + alpha * float16_to_float(value));
  }
};

struct AddBFloat16 {
  using Element = uint16_t;
  float alpha;
  RLE_HOST_DEVICE void operator()(uint16_t& dense, uint16_t value) const {
    dense = float_to_bfloat16(bfloat16_to_float(dense) + alpha * bfloat16_to_float(value));
  }
};

template <class T>
struct AddComplex {
  struct Element {
    T real;
    T imaginary;
  };
  Element alpha;
  RLE_HOST_DEVICE void operator()(Element& dense, Element value) const {
    // A real factor leaves the parts apart, so that one infinite part does not make the other NaN.
    const bool mixes = alpha.imaginary != 0;
    dense.real += alpha.real * value.real - (mixes ? alpha.imaginary * value.imaginary : 0);
    dense.imaginary += alpha.real * value.imaginary + (mixes ? alpha.imaginary * value.real : 0);
  }
};

// Calls body(rule) with the rule for that update and dtype. kAdd takes no float8 or float4.
// The update must be loaded. Being constexpr lets kernels call this too.
template <class Body>
constexpr void with_rule(const Update& update, Dtype dtype, const Body& body) {
  if (update.action != Action::kAdd) {
    return with_width(width_of(dtype), [&]<class T>() {
      return update.action == Action::kPatch ? body(Patch<T>{}) : body(Gather<T>{});
    });
  }
  const auto alpha = static_cast<float>(update.real_alpha);
  switch (dtype) {
    case Dtype::kBool:
      return body(AddBool{update.integer_alpha != 0});
    case Dtype::kFloat16:
      return body(AddFloat16{alpha});
    case Dtype::kBFloat16:
      return body(AddBFloat16{alpha});
    case Dtype::kFloat32:
      return body(AddReal<float>{alpha});
    case Dtype::kFloat64:
      return body(AddReal<double>{update.real_alpha});
    case Dtype::kComplex64:
      return body(AddComplex<float>{{alpha, static_cast<float>(update.imaginary_alpha)}});
    case Dtype::kComplex128:
      return body(AddComplex<double>{{update.real_alpha, update.imaginary_alpha}});
    default:
      return with_width(width_of(dtype), [&]<class T>() {
        if constexpr (sizeof(T) <= 8) {
          body(AddInteger<T>{static_cast<uint64_t>(update.integer_alpha)});
        }
      });
  }
}

}  // namespace rle
