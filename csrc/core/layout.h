#pragma once

#include <cstdint>
#include <span>

#include "core/integers.h"

namespace rle {

// Every collapsed dim has a size of 2 or more, so a higher rank takes at least 2^41 elements.
inline constexpr int kMaxRank = 40;

// Where a tensor's elements lie: its dims collapsed, innermost first, with strides in elements.
struct Layout {
  int rank;  // At least 1.
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];

  // An element's offset, and how many elements its row holds from there on.
  struct Place {
    int64_t offset;
    int64_t left_in_row;
  };

  RLE_HOST_DEVICE bool contiguous() const { return rank == 1 && strides[0] == 1; }

  // `index` counts in logical row-major order.
  RLE_HOST_DEVICE Place locate(int64_t index) const {
    Place place{0, sizes[0] - index};
    RLE_ROLLED
    for (int dim = 0; dim < rank - 1; ++dim) {
      const int64_t outer = index / sizes[dim];
      const int64_t within = index - outer * sizes[dim];
      place = {place.offset + within * strides[dim],
               dim == 0 ? sizes[0] - within : place.left_in_row};
      index = outer;
    }
    return {place.offset + index * strides[rank - 1], place.left_in_row};
  }
};

// Drops dims of size 1, and merges adjacent dims that are contiguous with each other. The arguments
// are in torch's order, outermost first.
Layout collapse(std::span<const int64_t> sizes, std::span<const int64_t> strides);

// The number of elements. Refuses negative sizes and a product past int64. The error names the
// argument `name`.
int64_t checked_numel(std::span<const int64_t> shape, const char* name);

}  // namespace rle
