#include "core/segments/slices.h"

#include <algorithm>
#include <vector>

namespace rle {
namespace {

constexpr int kWidestUnit = 16;

bool joins_in_pairs(const Slices* slices) {
  const Layout& layout = slices->layout;
  int64_t low_bits = layout.sizes[0] | (slices->count > 1 ? slices->stride : 0);
  for (int dim = 1; dim < layout.rank; ++dim) low_bits |= layout.strides[dim];
  return slices->width < kWidestUnit && slices->size > 0 && layout.strides[0] == 1 &&
         low_bits % 2 == 0 &&
         reinterpret_cast<uintptr_t>(slices->data) % (2 * uintptr_t(slices->width)) == 0;
}

void join_in_pairs(Slices& slices) {
  slices.width *= 2;
  slices.size /= 2;
  slices.stride /= 2;
  Layout& layout = slices.layout;
  layout.sizes[0] /= 2;
  for (int dim = 1; dim < layout.rank; ++dim) layout.strides[dim] /= 2;
}

}  // namespace

Slices Slices::of(char* data, std::span<const int64_t> sizes, std::span<const int64_t> strides,
                  int64_t dim, int width, int parts) {
  std::vector<int64_t> slice_sizes;
  std::vector<int64_t> slice_strides;
  int64_t size = parts;
  for (int64_t other = 0; other < std::ssize(sizes); ++other) {
    if (other == dim) continue;
    slice_sizes.push_back(sizes[other]);
    slice_strides.push_back(strides[other] * parts);
    size *= sizes[other];
  }
  slice_sizes.push_back(parts);
  slice_strides.push_back(1);
  return {data, sizes[dim],    strides[dim] * parts,
          size, width / parts, collapse(slice_sizes, slice_strides)};
}

void widen_units(std::initializer_list<Slices*> operands) {
  while (std::ranges::all_of(operands, joins_in_pairs)) {
    for (Slices* slices : operands) join_in_pairs(*slices);
  }
}

void SliceTest::widen() {
  if (limit != nullptr) return;
  const int narrow = tested.width;
  widen_units({&tested, &reference});
  if (narrow < 8) bits.low &= (uint64_t{1} << 8 * narrow) - 1;
  for (int width = narrow; width < 8; width *= 2) bits.low |= bits.low << 8 * width;
  bits.high = bits.low;
}

}  // namespace rle
