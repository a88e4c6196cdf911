// Masks are divided among threads as strips of whole columns. COCO's order is column-major, so a
// strip's edges are contiguous in the output.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

// Limits the scratch memory of a thread, which grows with the columns.
inline constexpr int64_t kMaxStripColumns = 16384;

struct Strip {
  int64_t mask;
  int64_t first_column;
  int64_t columns;
};

class Strips {
 public:
  // `width` is not 0. Masks are cut only where they are too wide, or too few to share evenly.
  Strips(int64_t masks, int64_t width, int parts) : masks_(masks), width_(width) {
    const int64_t cuts = masks % parts == 0 || masks >= int64_t{4} * parts ? 1 : parts;
    columns_ = min_of(ceil_div(width, cuts * kWordBits) * kWordBits, kMaxStripColumns);
    per_mask_ = ceil_div(width, columns_);
  }

  int64_t count() const { return masks_ * per_mask_; }
  int64_t per_mask() const { return per_mask_; }

  Strip operator[](int64_t index) const {
    const int64_t first = index % per_mask_ * columns_;
    return {index / per_mask_, first, min_of(columns_, width_ - first)};
  }

 private:
  int64_t masks_;
  int64_t width_;
  int64_t columns_;
  int64_t per_mask_;
};

}  // namespace rle::cpu
