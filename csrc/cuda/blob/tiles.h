// What the kernels of blobs share.
#pragma once

#include "core/blob/checksum.h"
#include "core/blob/kernels.h"
#include "cuda/pipeline/compact.h"
#include "cuda/pipeline/scan.h"
#include "cuda/staging.h"

namespace rle::cuda {

// A block takes a tile, and each of its threads one word of the tile's bits.
inline constexpr int kTileSize = kBlockThreads * kWordBits;

// The whole block lists the marks of a tile, each thread with its own word.
RLE_DEVICE void list_marks(uint32_t word, Positions<kTileSize>& positions) {
  int total = 0;
  const int before = block_exclusive_scan(count_bits(word), 0, Sum{}, total);
  positions.list(word, thread_index() * kWordBits, before + count_bits(word));
  sync_block();
}

// Where a tile lies, for threads that each load and store vectors of their own.
template <class T>
class TileView {
 public:
  RLE_DEVICE TileView(const Operand& operand, const Items& items, const Tile& tile)
      : view_(operand.view(items, tile.item)), size_(tile.size), bools_(operand.bools) {
    view_.origin += tile.begin;
    packed_ =
        view_.layout->contiguous() ? reinterpret_cast<T*>(view_.data) + view_.origin : nullptr;
  }

  RLE_DEVICE T& operator[](int index) const {
    return packed_ != nullptr ? packed_[index] : *element_at<T>(view_, index);
  }

  // Lanes past the tile's end are zero.
  RLE_DEVICE Vector load(int first) const {
    const T* whole = whole_vector(first);
    if (whole != nullptr) return load_vector(whole);
    Vector vector{};
    RLE_NO_UNROLL
    for (int index = first; index < first + kLanes<T>; ++index) {
      vector = shift_in(vector, index < size_ ? (*this)[index] : T{});
    }
    return vector;
  }

  // As operator[] and load, but bools come as 0 or 1. See Note [Bools] in core/bits.h.
  RLE_DEVICE T value(int index) const {
    const T element = (*this)[index];
    if constexpr (sizeof(T) == 1) return bools_ ? as_bools(element) : element;
    return element;
  }
  RLE_DEVICE Vector values(int first) const {
    const Vector vector = load(first);
    if (sizeof(T) > 1 || !bools_) return vector;
    const uint32_t* words = vector.words;
    return {{as_bools(words[0]), as_bools(words[1]), as_bools(words[2]), as_bools(words[3])}};
  }

  // Lanes past the tile's end are dropped.
  RLE_DEVICE void store(int first, Vector vector) const {
    T* whole = whole_vector(first);
    if (whole != nullptr) return store_vector(whole, vector);
    RLE_NO_UNROLL
    for (int index = first; index < lesser(first + kLanes<T>, size_); ++index) {
      (*this)[index] = get_lane<T>(vector, 0);
      vector = shift_in(vector, T{});
    }
  }

 private:
  RLE_DEVICE T* whole_vector(int first) const {
    if (first + kLanes<T> > size_) return nullptr;
    T* address = nullptr;
    if (packed_ != nullptr) {
      address = packed_ + first;
    } else if (kLanes<T> == 1 || view_.layout->strides[0] == 1) {
      const Layout::Place place = view_.layout->locate(view_.origin + first);
      if (place.left_in_row >= kLanes<T>) address = reinterpret_cast<T*>(view_.data) + place.offset;
    }
    return is_vector_aligned(address) ? address : nullptr;
  }

  ItemView view_;
  int size_;
  bool bools_;
  T* packed_;
};

// For a checksum, a block takes a page and each thread two words. See Note [Checksum].
static_assert(kBlockThreads * sizeof(Vector) == blob::kPageBytes);

template <class T>
inline constexpr int kPageElements = kBlockThreads * kLanes<T>;

// The whole block calls this for the page that begins `start` elements into the tile, each thread
// with its own vector of it. Only thread 0 gets the result.
template <class T>
RLE_DEVICE uint64_t page_term_of(const Tile& tile, int start, const Vector& vector) {
  const int bytes_left = (tile.size - start) * static_cast<int>(sizeof(T));
  uint64_t sum = 0;
  RLE_UNROLL
  for (int lane = 0; lane < 2; ++lane) {
    const int word = 2 * thread_index() + lane;
    if (word * 8 < bytes_left) {
      sum += blob::word_term(get_lane<uint64_t>(vector, lane), blob::scramble(word));
    }
  }
  return blob::page_term(block_reduce(sum, Sum{}), (tile.begin + start) / kPageElements<T>);
}

// The sums of items 0 to i, for each i. There is at least one item.
template <class T>
const T* running_sums(Context& context, const T* items, int64_t count) {
  T* running = scratch<T>(context, count);
  inclusive_scan(context, count, ItemAt<T>{items}, Sum{}, running);
  return running;
}

inline Tiling tiling_of(Context& context, const blob::Elements& elements) {
  return tiling_on_device(context, elements.items(), kTileSize);
}

}  // namespace rle::cuda
