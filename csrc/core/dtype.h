#pragma once

#include <bit>
#include <cstdint>

#include "core/macros.h"

namespace rle {

// Grouped by kind, which the predicates below rely on. The numbers are never stored.
enum class Dtype : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat8E4M3FNUZ,
  kFloat8E5M2FNUZ,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kFloat8E8M0FNU,   // A power of two, without a sign or a zero. torch.zeros gives the least value.
  kFloat4E2M1FNX2,  // Two numbers in one element.
  kComplex64,
  kComplex128,
};

inline constexpr int kDtypeCount = static_cast<int>(Dtype::kComplex128) + 1;

RLE_HOST_DEVICE constexpr bool is_integer(Dtype dtype) {
  return dtype >= Dtype::kUInt8 && dtype <= Dtype::kInt64;
}

// The float8 formats with a sign bit, which leaves out e8m0.
RLE_HOST_DEVICE constexpr bool is_float8(Dtype dtype) {
  return dtype >= Dtype::kFloat8E4M3FN && dtype <= Dtype::kFloat8E5M2FNUZ;
}

// These formats have no -0.0. Its bit pattern is their only NaN.
RLE_HOST_DEVICE constexpr bool is_fnuz(Dtype dtype) {
  return dtype == Dtype::kFloat8E4M3FNUZ || dtype == Dtype::kFloat8E5M2FNUZ;
}

// An element is one float, made of a sign bit and a magnitude.
RLE_HOST_DEVICE constexpr bool is_real_floating(Dtype dtype) {
  return dtype >= Dtype::kFloat8E4M3FN && dtype <= Dtype::kFloat64;
}

// The scales and the elements of block-scaled formats, which torch stores but cannot add.
RLE_HOST_DEVICE constexpr bool is_microscaling(Dtype dtype) {
  return dtype == Dtype::kFloat8E8M0FNU || dtype == Dtype::kFloat4E2M1FNX2;
}

RLE_HOST_DEVICE constexpr bool is_real_number(Dtype dtype) {
  return dtype <= Dtype::kFloat8E8M0FNU;
}

RLE_HOST_DEVICE constexpr bool is_complex(Dtype dtype) { return dtype >= Dtype::kComplex64; }

RLE_HOST_DEVICE constexpr Dtype real_part_of(Dtype dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == Dtype::kComplex64 ? Dtype::kFloat32 : Dtype::kFloat64;
}

constexpr int listed_width(Dtype dtype) {
  switch (dtype) {
    case Dtype::kUInt16:
    case Dtype::kInt16:
    case Dtype::kFloat16:
    case Dtype::kBFloat16:
      return 2;
    case Dtype::kUInt32:
    case Dtype::kInt32:
    case Dtype::kFloat32:
      return 4;
    case Dtype::kUInt64:
    case Dtype::kInt64:
    case Dtype::kFloat64:
    case Dtype::kComplex64:
      return 8;
    case Dtype::kComplex128:
      return 16;
    default:
      return 1;
  }
}

// Three bits for each dtype: the logarithm of its width.
inline constexpr uint64_t kWidthBits = [] {
  static_assert(3 * kDtypeCount <= 64);
  uint64_t bits = 0;
  for (int code = 0; code < kDtypeCount; ++code) {
    const auto width = static_cast<unsigned>(listed_width(static_cast<Dtype>(code)));
    bits |= static_cast<uint64_t>(std::countr_zero(width)) << 3 * code;
  }
  return bits;
}();

// Bytes per element. Kernels call this often, and a switch would cost twenty instructions.
RLE_HOST_DEVICE constexpr int width_of(Dtype dtype) {
  return 1 << (kWidthBits >> 3 * static_cast<int>(dtype) & 7);
}

// Torch's name for the dtype.
inline const char* name_of(Dtype dtype) {
  constexpr const char* kNames[kDtypeCount] = {"bool",
                                               "uint8",
                                               "uint16",
                                               "uint32",
                                               "uint64",
                                               "int8",
                                               "int16",
                                               "int32",
                                               "int64",
                                               "float8_e4m3fn",
                                               "float8_e5m2",
                                               "float8_e4m3fnuz",
                                               "float8_e5m2fnuz",
                                               "float16",
                                               "bfloat16",
                                               "float32",
                                               "float64",
                                               "float8_e8m0fnu",
                                               "float4_e2m1fn_x2",
                                               "complex64",
                                               "complex128"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace rle
