// How a warp reaches the elements of its tile: 16 bytes at a time wherever rows are contiguous,
// however they are aligned, and otherwise element by element.
#pragma once

#include <type_traits>

#include "cuda/staging.h"

namespace rle::cuda {

// A vector may be read only if at least this many elements of the item remain from its start. An
// unaligned read loads two aligned vectors, and the second must not pass the tensor's end.
template <class T>
inline constexpr int kReadMargin = 2 * kLanes<T>;

// A tile of a tensor for which is_packed holds.
template <class T>
class PackedTile {
 public:
  using Read = Vector;

  RLE_DEVICE PackedTile(const Tensors& tensors, const WarpTile& tile) {
    const Operand& operand = tensors.operand;
    first_ = hold_global(operand.list != nullptr
                             ? reinterpret_cast<T*>(operand.list[tile.item].data) + tile.begin
                             : reinterpret_cast<T*>(operand.data) + tile.first);
  }

  RLE_DEVICE T& operator[](int index) const { return first_[static_cast<uint32_t>(index)]; }

  // Reading takes two calls, so that several reads can be in flight. `first` starts a vector.
  RLE_DEVICE bool reads_vectors() const { return true; }
  RLE_DEVICE Read start_read(int first) const { return load_vector(&(*this)[first]); }
  RLE_DEVICE Vector finish_read(const Read& read, int /*first*/) const { return read; }
  RLE_DEVICE T read_one(int index) const { return (*this)[index]; }

 private:
  T* first_;
};

// Where the elements of a tile lie, whatever their type and layout.
class TileAddresses {
 public:
  RLE_DEVICE TileAddresses(const Tensors& tensors, const WarpTile& tile)
      : view_{tensors.operand.data, &tensors.operand.layout, tile.first},
        width_(tensors.width),
        rows_(tensors.rows) {
    if (tensors.operand.list != nullptr) {
      const Operand::Listed listed = tensors.operand.list[tile.item];
      view_ = {listed.data, tensors.operand.layouts + listed.layout, tile.begin};
      rows_ = tensors.listed_rows[listed.layout];
    }
    if (rows_.known && rows_.per_row.factor == 0) {
      // A single row may have over 2^31 elements, so indices count from the tile's start.
      view_.data += view_.origin * rows_.stride;
      view_.origin = 0;
    }
    view_.data = hold_global(view_.data);
  }

  RLE_DEVICE char* address(int index) const {
    if (rows_.known) return locate(index).address;
    return view_.data + view_.layout->locate(view_.origin + index).offset * width_;
  }

 protected:
  struct Place {
    char* address;
    int column;
  };

  // The rows must be known. For packed ones, kStride is the width.
  template <int64_t kStride = 0>
  RLE_DEVICE Place locate(int index) const {
    const uint32_t element = static_cast<uint32_t>(view_.origin) + index;
    const uint32_t row = rows_.per_row.divide(element);
    const uint32_t plane = rows_.per_plane.divide(row);
    return {view_.data + element * (kStride > 0 ? kStride : rows_.stride) + row * rows_.row_jump +
                plane * rows_.plane_jump,
            static_cast<int>(element - row * rows_.length)};
  }

  ItemView view_;
  int width_;
  Rows rows_;
};

template <class T>
class StridedTile : public TileAddresses {
 public:
  struct Read {
    Window<T> window;
    int left_in_row;
  };

  using TileAddresses::TileAddresses;

  RLE_DEVICE T& operator[](int index) const { return *reinterpret_cast<T*>(address(index)); }

  // A Window also reads the gaps between rows. Those lie within the tensor only if the rows rise.
  RLE_DEVICE bool reads_vectors() const { return aligned() || (rows_.packed && rows_.rising); }

  RLE_DEVICE Read start_read(int first) const {
    const Place place = locate<sizeof(T)>(first);
    Read read;
    read.window.load(reinterpret_cast<const T*>(place.address));
    read.left_in_row = rows_.length - place.column;
    return read;
  }

  RLE_DEVICE Vector finish_read(const Read& read, int first) const {
    const Vector vector = read.window.vector();
    if (kLanes<T> == 1 || read.left_in_row >= kLanes<T>) return vector;
    Window<T> rest;
    rest.load(reinterpret_cast<const T*>(locate<sizeof(T)>(first + read.left_in_row).address) -
              read.left_in_row);
    return splice<T>(vector, rest.vector(), read.left_in_row);
  }

  // Like operator[], in fewer registers, for a tile that reads vectors.
  RLE_DEVICE T read_one(int index) const {
    return *reinterpret_cast<const T*>(locate<sizeof(T)>(index).address);
  }

  // The whole warp copies `size` elements from shared memory.
  RLE_DEVICE void write(const T* staged, int size) const {
    // A warp does better on one row at a time only if that keeps most of its lanes busy.
    const int long_row = aligned() ? kWarpThreads * kLanes<T> : 4 * kWarpThreads;
    // A complex128 tensor may begin 8 bytes past a multiple of 16, and then no element is aligned.
    const bool has_vectors = kLanes<T> > 1 ? rows_.packed : aligned();
    if (has_vectors && rows_.length >= long_row) return write_rows(staged, size);
    const int in_vectors = aligned() ? size & -kLanes<T> : 0;
    RLE_NO_UNROLL
    for (int first = lane_index() * kLanes<T>; first < in_vectors;
         first += kWarpThreads * kLanes<T>) {
      store_vector(locate<sizeof(T)>(first).address, load_vector(staged + first));
    }
    RLE_NO_UNROLL
    for (int index = in_vectors + lane_index(); index < size; index += kWarpThreads) {
      (*this)[index] = staged[index];
    }
  }

 private:
  RLE_DEVICE bool aligned() const {
    return rows_.aligned && is_vector_aligned(view_.data) && view_.origin % kLanes<T> == 0;
  }

  RLE_DEVICE void write_rows(const T* staged, int size) const {
    constexpr int kHalf = kWarpThreads / 2;
    const int lane = lane_index();
    RLE_NO_UNROLL
    for (int first = 0; first < size;) {
      const Place place = locate<sizeof(T)>(first);
      T* row = reinterpret_cast<T*>(place.address);
      const T* source = staged + first;
      const int count = min_of(rows_.length - place.column, size - first);
      const int skipped = misalignment(row) / static_cast<int>(sizeof(T));
      const int head = min_of(-skipped & (kLanes<T> - 1), count);
      const int tail = head + ((count - head) & -kLanes<T>);
      RLE_NO_UNROLL
      for (int index = head + lane * kLanes<T>; index < tail; index += kWarpThreads * kLanes<T>) {
        Window<T> window;
        window.load(source + index);
        store_vector(row + index, window.vector());
      }
      // Half of the warp writes what lies before the vectors, and half what follows them.
      const int index = lane < kHalf ? lane : tail + lane - kHalf;
      if (index < (lane < kHalf ? head : count)) row[index] = source[index];
      first += count;
    }
  }
};

template <class T, bool kPacked>
using TileMemory = std::conditional_t<kPacked, PackedTile<T>, StridedTile<T>>;

}  // namespace rle::cuda
