// How a warp reaches the elements of its tile: 16 bytes at a time wherever rows are contiguous,
// however they are aligned, and otherwise element by element.
#pragma once

#include <type_traits>

#include "cuda/staging.h"

namespace rle::cuda {

// A vector may be read if so many elements of the item lie from its first on. The aligned vectors
// around it then stay within the tensor.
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
      // One row may be of any length, so it counts from the tile.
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

  // The rows must be known.
  RLE_DEVICE Place locate(int index) const {
    const uint32_t element = static_cast<uint32_t>(view_.origin) + index;
    const uint32_t row = rows_.per_row.divide(element);
    const uint32_t plane = rows_.per_plane.divide(row);
    return {view_.data + element * rows_.stride + row * rows_.row_jump + plane * rows_.plane_jump,
            static_cast<int>(element - row * rows_.length)};
  }

  View view_;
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

  // Windows reach into the gaps between rows, which only rising rows keep within the tensor.
  RLE_DEVICE bool reads_vectors() const { return aligned() || (rows_.packed && rows_.rising); }

  RLE_DEVICE Read start_read(int first) const {
    const Place place = locate(first);
    Read read;
    read.window.load(reinterpret_cast<const T*>(place.address));
    read.left_in_row = rows_.length - place.column;
    return read;
  }

  RLE_DEVICE Vector finish_read(const Read& read, int first) const {
    const Vector vector = read.window.vector();
    if (kLanes<T> == 1 || read.left_in_row >= kLanes<T>) return vector;
    Window<T> rest;
    rest.load(reinterpret_cast<const T*>(locate(first + read.left_in_row).address) -
              read.left_in_row);
    return splice<T>(vector, rest.vector(), read.left_in_row);
  }

  // The whole warp copies `size` elements from shared memory.
  RLE_DEVICE void write(const T* staged, int size) const {
    // Single wide elements already make large enough stores, and short rows are mostly edges.
    constexpr int kShortRow = 4 * kLanes<T>;
    if (aligned() || (sizeof(T) <= 2 && rows_.packed && rows_.length >= kShortRow)) {
      write_vectors(staged, size);
      if (!aligned() || size % kLanes<T> != 0) write_edges(staged, size);
      return;
    }
    RLE_NO_UNROLL
    for (int index = lane_index(); index < size; index += kWarpThreads) {
      (*this)[index] = staged[index];
    }
  }

 private:
  RLE_DEVICE bool aligned() const {
    return rows_.aligned && is_vector_aligned(view_.data) && view_.origin % kLanes<T> == 0;
  }

  // Writes each aligned vector that lies within one row. It holds just one of the elements `last`.
  RLE_DEVICE void write_vectors(const T* staged, int size) const {
    RLE_NO_UNROLL
    for (int last = (lane_index() + 1) * kLanes<T> - 1; last < size;
         last += kWarpThreads * kLanes<T>) {
      const Place place = locate(last);
      const int before = misalignment(place.address) / static_cast<int>(sizeof(T));
      const int column = place.column - before;
      if (column < 0 || column > rows_.length - kLanes<T> || last - before + kLanes<T> > size) {
        continue;
      }
      Window<T> window;
      window.load(staged + last - before);
      store_vector(place.address - misalignment(place.address), window.vector());
    }
  }

  // Half of the warp writes what a row has before its first vector, and half what follows its last.
  RLE_DEVICE void write_edges(const T* staged, int size) const {
    constexpr int kHalf = kWarpThreads / 2;
    const int lane = lane_index();
    RLE_NO_UNROLL
    for (int first = 0; first < size;) {
      const Place place = locate(first);
      const int count = lesser(rows_.length - place.column, size - first);
      const int skipped = misalignment(place.address) / static_cast<int>(sizeof(T));
      const int head = lesser((kLanes<T> - skipped) % kLanes<T>, count);
      const int index = lane < kHalf ? lane : count - (count - head) % kLanes<T> + lane - kHalf;
      if (index < (lane < kHalf ? head : count)) {
        reinterpret_cast<T*>(place.address)[index] = staged[first + index];
      }
      first += count;
    }
  }
};

template <class T, bool kPacked>
using TileMemory = std::conditional_t<kPacked, PackedTile<T>, StridedTile<T>>;

}  // namespace rle::cuda
