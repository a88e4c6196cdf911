// How kernels reach tensors: 16 bytes at a time where the layout allows, else element by element.
#pragma once

#include "core/bits.h"
#include "core/items.h"
#include "cuda/launch.h"

namespace rle::cuda {

// A list's tables are copied to the device. A single tensor needs no copy, so a graph can hold it.

inline Items on_device(Context& context, Items items) {
  if (items.starts != nullptr) items.starts = upload(context, items.starts, items.count + 1);
  return items;
}

inline Operand on_device(Context& context, const Items& items, Operand operand) {
  if (operand.list != nullptr) {
    operand.list = upload(context, operand.list, items.count);
    operand.layouts = upload(context, operand.layouts, operand.layout_count);
  }
  return operand;
}

inline Tiling tiling_on_device(Context& context, const Items& items, int tile_size) {
  std::vector<int64_t> table;
  Tiling tiling = make_tiling(items, tile_size, table);
  if (items.starts != nullptr) tiling.first_tiles = upload(context, table.data(), items.count + 1);
  tiling.items = on_device(context, items);
  return tiling;
}

template <class T>
inline constexpr int kLanes = sizeof(Vector) / sizeof(T);

RLE_DEVICE bool is_vector_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Vector) == 0;
}

// `lane` must be a constant after unrolling, or the vector leaves its registers.
template <class T>
RLE_DEVICE T get_lane(const Vector& vector, int lane) {
  if constexpr (sizeof(T) == 16) {
    return {get_lane<uint64_t>(vector, 0), get_lane<uint64_t>(vector, 1)};
  } else if constexpr (sizeof(T) == 8) {
    return uint64_t{vector.words[2 * lane + 1]} << 32 | vector.words[2 * lane];
  } else {
    return static_cast<T>(vector.words[lane * sizeof(T) / 4] >> (lane * sizeof(T) % 4 * 8));
  }
}

// The lane must be zero so far.
template <class T>
RLE_DEVICE void set_lane(Vector& vector, int lane, T value) {
  if constexpr (sizeof(T) == 16) {
    set_lane(vector, 0, value.low);
    set_lane(vector, 1, value.high);
  } else if constexpr (sizeof(T) == 8) {
    vector.words[2 * lane] = static_cast<uint32_t>(value);
    vector.words[2 * lane + 1] = static_cast<uint32_t>(value >> 32);
  } else {
    vector.words[lane * sizeof(T) / 4] |= uint32_t{value} << (lane * sizeof(T) % 4 * 8);
  }
}

// Moves every lane down by one, and puts `value` in the last.
template <class T>
RLE_DEVICE Vector shift_in(const Vector& vector, T value) {
  const uint32_t* words = vector.words;
  if constexpr (sizeof(T) == 16) {
    return shift_in(shift_in(vector, value.low), value.high);
  } else if constexpr (sizeof(T) == 8) {
    return {{words[2], words[3], static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)}};
  } else {
    const auto join = [](uint32_t low, uint32_t high) {
      return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (8 * sizeof(T)));
    };
    return {{join(words[0], words[1]), join(words[1], words[2]), join(words[2], words[3]),
             join(words[3], value)}};
  }
}

// Element `index` of the view's item.
template <class T>
RLE_DEVICE T* element_at(const View& view, int64_t index) {
  return reinterpret_cast<T*>(view.data) + view.layout->locate(view.origin + index).offset;
}

// Where a tile lies. A contiguous one, the common case, is addressed without its layout.
template <class T>
class TileView {
 public:
  RLE_DEVICE TileView(const Operand& operand, const Items& items, const Tile& tile)
      : view_(operand.view(items, tile.item)), size_(tile.size) {
    view_.origin += tile.begin;
    packed_ =
        view_.layout->contiguous() ? reinterpret_cast<T*>(view_.data) + view_.origin : nullptr;
  }

  // The first element, if the tile is contiguous and aligned for vectors. Otherwise null.
  RLE_DEVICE const T* vectors() const { return is_vector_aligned(packed_) ? packed_ : nullptr; }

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

  View view_;
  int size_;
  T* packed_;
};

}  // namespace rle::cuda
