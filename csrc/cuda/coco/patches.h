// A thread takes a patch of a mask: 32 rows of one column, or of as many as fill a vector. Each
// column of a patch is one word of bits. Neighbouring threads take neighbouring columns, so that a
// warp touches each row in one piece.
#pragma once

#include "cuda/launch.h"

namespace rle::cuda {

inline constexpr int kPatchRows = 32;

struct Patch {
  int64_t mask;
  int64_t band;
  int64_t column;

  RLE_DEVICE int64_t row() const { return band * kPatchRows; }
};

template <int kColumns>
struct Patches {
  int64_t bands;
  int64_t width;  // A multiple of kColumns.

  RLE_HOST_DEVICE int64_t per_mask() const { return bands * (width / kColumns); }

  RLE_DEVICE Patch operator[](int64_t index) const {
    const int64_t across = width / kColumns;
    const int64_t band = index / across;
    return {band / bands, band % bands, index % across * kColumns};
  }
};

inline bool starts_vector(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Vector) == 0;
}

}  // namespace rle::cuda
