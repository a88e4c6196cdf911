// Masks a tile of a crop or a padded batch where it lies, row by row. Staging it first would cost
// as much as the mask itself.
#pragma once

#include <algorithm>

#include "core/bits.h"
#include "core/items.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

class RowMasker {
 public:
  static bool suits(const Layout& layout, int width) {
    return layout.rank > 1 && layout.strides[0] == 1 && layout.sizes[0] >= kShortestRow &&
           layout.sizes[0] * width >= 512;
  }

  // As TileKernels::mask, for any test without a reference. `bits` needs one word to spare.
  int mask(const Selector& selector, Bits128 constant, const ItemView& view, int64_t begin,
           int size, uint64_t* bits) {
    const int width = width_of(selector.dtype);
    const int lookahead = ends_runs(selector.predicate) ? 1 : 0;
    const int64_t ahead = prefetch_distance(kWordBits * width, *view.layout, width);
    std::fill_n(bits, size / kWordBits + 2, 0);
    int count = 0;
    const char* previous = nullptr;
    for (int first = 0, row = 0; first < size + lookahead; ++row) {
      const auto [offset, left_in_row] = view.layout->locate(view.origin + begin + first);
      const char* data = view.data + offset * width;
      const int length = static_cast<int>(lesser<int64_t>(left_in_row, size + lookahead - first));
      if (lookahead > 0 && row > 0 && differs(selector, previous, data)) {
        bits[(first - 1) / kWordBits] |= uint64_t{1} << ((first - 1) % kWordBits);
        ++count;
      }
      const int found =
          kernels_.mask_row(selector, constant, data, lookahead > 0 ? data + width : nullptr,
                            length - lookahead, row_bits_, ahead);
      if (found > 0) append(length - lookahead, first, bits);
      count += found;
      rows_[row] = {data, first, first + length};
      previous = data + int64_t{length - 1} * width;
      first += length;
    }
    return count;
  }

  // Copies the elements at rising positions of the tile that was masked last.
  void pick(int width, const uint16_t* positions, int count, void* values) const {
    with_width(width, [&]<class T>() {
      const Row* row = rows_;
      for (int index = 0; index < count; ++index) {
        while (positions[index] >= row->end) ++row;
        static_cast<T*>(values)[index] =
            reinterpret_cast<const T*>(row->data)[positions[index] - row->first];
      }
    });
  }

 private:
  static constexpr int kShortestRow = 64;

  struct Row {
    const char* data;
    int first;
    int end;
  };

  static bool differs(const Selector& selector, const char* a, const char* b) {
    bool found = false;
    with_predicate(selector, [&]<Predicate kPredicate, class T>() {
      found = passes<kPredicate>(*reinterpret_cast<const T*>(a), *reinterpret_cast<const T*>(b));
    });
    return found;
  }

  void append(int size, int first, uint64_t* bits) const {
    const int shift = first % kWordBits;
    bits += first / kWordBits;
    uint64_t carry = *bits;
    for (int word = 0; word * kWordBits < size; ++word) {
      *bits++ = carry | row_bits_[word] << shift;
      carry = row_bits_[word] >> 1 >> (kWordBits - 1 - shift);
    }
    *bits = carry;
  }

  const TileKernels& kernels_ = tile_kernels();
  Row rows_[kMaxTileSize / kShortestRow + 2];
  uint64_t row_bits_[kMaxTileSize / kWordBits + 1];
};

}  // namespace rle::cpu
