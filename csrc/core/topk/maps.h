// The steps before and after top-k. See Note [Maps] in core/maps.h.
#pragma once

#include <cmath>

#include "core/runs/entries.h"

namespace rle::maps {

// Writes keys that order as the elements' magnitudes do, for inputs that top-k cannot read in
// place.
struct MagnitudeKeys {
  const char* data;
  Layout layout;
  Dtype dtype;
  void* keys;

  // The narrowest key dtype that holds every magnitude of `dtype` exactly.
  RLE_HOST_DEVICE static constexpr Dtype key_dtype(Dtype dtype) {
    if (is_integer(dtype) && width_of(dtype) == 8) return Dtype::kUInt64;
    const bool wide = width_of(real_part_of(dtype)) > (is_integer(dtype) ? 2 : 4);
    return wide ? Dtype::kFloat64 : Dtype::kFloat32;
  }

  // As hypot, but with the same bits on every device.
  RLE_HOST_DEVICE static double modulus(double a, double b) {
    const double larger = max_of(std::fabs(a), std::fabs(b));
    const double scale = larger > 0x1p500 ? 0x1p-600 : larger < 0x1p-500 ? 0x1p600 : 1;
    return std::sqrt(std::fma(a * scale, a * scale, b * scale * (b * scale))) / scale;
  }

  RLE_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t offset = layout.locate(index).offset;
    const Dtype key = key_dtype(dtype);
    if (key == Dtype::kUInt64) {
      const uint64_t bits = reinterpret_cast<const uint64_t*>(data)[offset];
      const bool negative = dtype == Dtype::kInt64 && bits >> 63 != 0;
      static_cast<uint64_t*>(keys)[index] = negative ? 0 - bits : bits;
      return;
    }
    const Dtype real = real_part_of(dtype);
    double number = load_real(data, is_complex(dtype) ? 2 * offset : offset, real);
    if (is_complex(dtype)) number = modulus(number, load_real(data, 2 * offset + 1, real));
    if (key == Dtype::kFloat64) {
      static_cast<double*>(keys)[index] = number;
    } else {
      static_cast<float*>(keys)[index] = static_cast<float>(number);
    }
  }
};

// The sparse entries of the elements at ascending positions.
struct EntriesAt {
  const char* data;
  Layout layout;
  const int64_t* positions;
  Column values;
  Column gaps;

  RLE_HOST_DEVICE void operator()(int64_t entry) const {
    const int64_t position = positions[entry];
    gaps.set_integer(entry, entry > 0 ? position - positions[entry - 1] - 1 : position);
    const int64_t offset = layout.locate(position).offset;
    const int width = width_of(values.dtype);
    if (width == 16) {
      values.at<Bits128>(entry) = reinterpret_cast<const Bits128*>(data)[offset];
      return;
    }
    const int64_t bits = Column{const_cast<char*>(data), 1, values.dtype}.bits(offset);
    values.set_integer(entry, values.dtype == Dtype::kBool ? bits != 0 : bits);
  }
};

// Flags the slices that hold the elements at `positions`. The dims after the slices' dim hold
// `inner` elements.
struct FlagSlicesAt {
  const int64_t* positions;
  int64_t slices;
  int64_t inner;
  uint8_t* flags;

  RLE_HOST_DEVICE void operator()(int64_t entry) const {
    flags[positions[entry] / inner % slices] = 1;
  }
};

}  // namespace rle::maps
