// Conversions between bits and numeric values, for the few steps that do arithmetic. The
// conversions of torch and CUDA take other paths on a GPU than on the host, so the emulator could
// not test them.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/dtype.h"
#include "core/integers.h"

namespace rle {

RLE_HOST_DEVICE float power_of_two(int exponent) {
  return same_bits<float>(static_cast<uint32_t>(exponent + 127) << 23);
}

// The value of a finite number in a format narrower than float. `code` is its bits without the
// sign.
RLE_HOST_DEVICE float minifloat_magnitude(uint32_t code, int fraction_bits, int bias) {
  const int exponent = static_cast<int>(code >> fraction_bits);
  const uint32_t fraction = code & ((1U << fraction_bits) - 1);
  const uint32_t significand = exponent == 0 ? fraction : fraction | (1U << fraction_bits);
  return static_cast<float>(significand) * power_of_two(max_of(exponent, 1) - bias - fraction_bits);
}

RLE_HOST_DEVICE float float16_to_float(uint16_t bits) {
  const uint32_t code = bits & 0x7FFFU;
  const uint32_t normal = (code << 13) + ((code >= 0x7C00U ? 255U - 31U : 127U - 15U) << 23);
  const float subnormal = static_cast<float>(static_cast<int>(code)) * 0x1p-24F;
  const uint32_t magnitude = chosen(code < 0x400U, same_bits<uint32_t>(subnormal), normal);
  return same_bits<float>(magnitude | ((bits & 0x8000U) << 16));
}

RLE_HOST_DEVICE float bfloat16_to_float(uint16_t bits) {
  return same_bits<float>(static_cast<uint32_t>(bits) << 16);
}

RLE_HOST_DEVICE float float8_to_float(uint8_t bits, Dtype dtype) {
  if (dtype == Dtype::kFloat8E5M2) return float16_to_float(static_cast<uint16_t>(bits << 8));
  const uint32_t code = bits & 0x7FU;
  if (is_fnuz(dtype) ? bits == 0x80 : code == 0x7F) return same_bits<float>(0x7FC00000U);
  const float magnitude = dtype == Dtype::kFloat8E5M2FNUZ
                              ? minifloat_magnitude(code, 2, 16)
                              : minifloat_magnitude(code, 3, is_fnuz(dtype) ? 8 : 7);
  return bits == code ? magnitude : -magnitude;
}

// The smallest value, 2^-127, is subnormal as a float.
RLE_HOST_DEVICE float e8m0_to_float(uint8_t bits) {
  if (bits == 0xFF) return same_bits<float>(0x7FC00000U);
  return bits == 0 ? same_bits<float>(0x00400000U) : power_of_two(bits - 127);
}

// Shifts right, rounding to nearest and ties to even.
RLE_HOST_DEVICE uint32_t shift_rounded(uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits;
}

RLE_HOST_DEVICE uint16_t float_to_bfloat16(float value) {
  const auto bits = same_bits<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<uint16_t>(is_nan ? 0x7FC0U : shift_rounded(bits, 16));
}

RLE_HOST_DEVICE uint16_t float_to_float16(float value) {
  const auto bits = same_bits<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  uint32_t code = 0;
  if (magnitude > 0x7F800000U) {
    code = 0x7E00U;
  } else if (exponent >= -14) {
    code = min_of(shift_rounded(magnitude - ((127U - 15U) << 23), 13), 0x7C00U);
  } else if (exponent >= -25) {
    code = shift_rounded((magnitude & 0x7FFFFFU) | 0x800000U, -1 - exponent);
  }
  return static_cast<uint16_t>(code | ((bits >> 16) & 0x8000U));
}

// Element `index` of an integer or bool array. A uint64 beyond int64 reads as kInt64Max.
RLE_HOST_DEVICE int64_t load_integer(const void* data, int64_t index, Dtype dtype) {
  switch (dtype) {
    case Dtype::kInt32:
      return static_cast<const int32_t*>(data)[index];
    case Dtype::kInt64:
      return static_cast<const int64_t*>(data)[index];
    case Dtype::kInt16:
      return static_cast<const int16_t*>(data)[index];
    case Dtype::kInt8:
      return static_cast<const int8_t*>(data)[index];
    case Dtype::kBool:
      return as_bools(static_cast<const uint8_t*>(data)[index]);
    case Dtype::kUInt16:
      return static_cast<const uint16_t*>(data)[index];
    case Dtype::kUInt32:
      return static_cast<const uint32_t*>(data)[index];
    case Dtype::kUInt64:
      return static_cast<int64_t>(
          min_of<uint64_t>(static_cast<const uint64_t*>(data)[index], kInt64Max));
    default:
      return static_cast<const uint8_t*>(data)[index];
  }
}

// Element `index` of an array whose dtype is_real_number.
RLE_HOST_DEVICE double load_real(const void* data, int64_t index, Dtype dtype) {
  switch (dtype) {
    case Dtype::kFloat32:
      return static_cast<const float*>(data)[index];
    case Dtype::kFloat64:
      return static_cast<const double*>(data)[index];
    case Dtype::kBFloat16:
      return bfloat16_to_float(static_cast<const uint16_t*>(data)[index]);
    case Dtype::kFloat16:
      return float16_to_float(static_cast<const uint16_t*>(data)[index]);
    case Dtype::kFloat8E8M0FNU:
      return e8m0_to_float(static_cast<const uint8_t*>(data)[index]);
    default:
      return is_float8(dtype) ? float8_to_float(static_cast<const uint8_t*>(data)[index], dtype)
                              : static_cast<double>(load_integer(data, index, dtype));
  }
}

}  // namespace rle
