#include "core/layout.h"

#include <algorithm>

#include "core/errors.h"

namespace rle {

Layout collapse(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  Layout layout;
  layout.rank = 0;
  const bool empty = std::ranges::find(sizes, 0) != sizes.end();
  for (size_t dim = empty ? 0 : sizes.size(); dim-- > 0;) {
    if (sizes[dim] == 1) continue;
    const int last = layout.rank - 1;
    if (last >= 0 && strides[dim] == layout.strides[last] * layout.sizes[last]) {
      layout.sizes[last] *= sizes[dim];
      continue;
    }
    if (layout.rank == kMaxRank) {
      refuse("a tensor may have at most ", kMaxRank, " dims that are not contiguous with each ",
             "other, but got shape ", shape_text(sizes), " with strides ", shape_text(strides));
    }
    layout.sizes[layout.rank] = sizes[dim];
    layout.strides[layout.rank++] = strides[dim];
  }
  if (layout.rank == 0) {
    layout.rank = 1;
    layout.sizes[0] = empty ? 0 : 1;
    layout.strides[0] = 1;
  }
  return layout;
}

int64_t checked_numel(std::span<const int64_t> shape, const char* name) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) refuse(name, " must have no negative size, but got ", shape_text(shape));
    // Zeros are left out of the product: the strides of an empty tensor must fit too.
    empty = empty || size == 0;
    if (__builtin_mul_overflow(product, max_of<int64_t>(size, 1), &product) ||
        product == kInt64Max) {
      refuse(name, " must have fewer than 2^63 - 1 elements, but got ", shape_text(shape));
    }
  }
  return empty ? 0 : product;
}

}  // namespace rle
