#include "cpu/staging.h"

#include <cstring>
#include <span>

#include "core/bits.h"
#include "cpu/parallel.h"
#include "cpu/prefetch.h"
#include "cpu/transpose.h"

namespace rle::cpu {
namespace {

// The dim with the smallest stride. Outer dims that are broadcast do not count.
int densest_dim(const Layout& layout) {
  int best = 0;
  for (int dim = 1; dim < layout.rank; ++dim) {
    if (layout.strides[dim] != 0 && layout.strides[dim] < layout.strides[best]) best = dim;
  }
  return best;
}

// Copies between a strided tensor and its packed form, into the packed form if kGather.
// A slab of a dim is all the elements that share one index along it.
template <class T, bool kGather>
class Copier {
 public:
  explicit Copier(const Layout& layout) : layout_(layout), densest_(densest_dim(layout)) {
    slab_[0] = 1;
    for (int dim = 1; dim < layout.rank; ++dim) slab_[dim] = slab_[dim - 1] * layout.sizes[dim - 1];
  }

  // Copies a range of elements as whole slabs of `dim`, and recurses into a partial one at each
  // end.
  [[gnu::noinline]] void copy_range(int dim, T* strided, int64_t first, int64_t count,
                                    T* packed) const {
    while (count > 0) {
      const int64_t within = first % slab_[dim];
      T* slab = strided + first / slab_[dim] * layout_.strides[dim];
      int64_t done = 0;
      if (within == 0 && count >= slab_[dim]) {
        copy_slabs(dim, count / slab_[dim], slab, packed, 0);
        done = count - count % slab_[dim];
      } else {
        done = min_of(count, slab_[dim] - within);
        copy_range(dim - 1, slab, within, done, packed);
      }
      first += done;
      count -= done;
      packed += done;
    }
  }

 private:
  // The loop over the densest dim is deferred, and its size passed down as `rows`. That dim and
  // dim 0 are then copied together, as a blocked transpose.
  [[gnu::noinline]] void copy_slabs(int dim, int64_t slabs, T* strided, T* packed,
                                    int64_t rows) const {
    if (dim == 0) {
      return rows > 1 ? copy_plane(rows, slabs, strided, packed) : copy_row(slabs, strided, packed);
    }
    if (dim == densest_) return copy_slabs(dim - 1, layout_.sizes[dim - 1], strided, packed, slabs);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      T* from = strided + slab * layout_.strides[dim];
      if (dim == 1 && rows <= 1) {
        copy_row(layout_.sizes[0], from, packed + slab * slab_[1]);
      } else {
        copy_slabs(dim - 1, layout_.sizes[dim - 1], from, packed + slab * slab_[dim], rows);
      }
    }
  }

  void copy_row(int64_t count, T* strided, T* packed) const {
    const int64_t stride = layout_.strides[0];
    if (kGather && stride == 1 && count >= kLine) return gather_lines(count, strided, packed);
    if (stride == 1 && count >= 8) {
      std::memcpy(kGather ? packed : strided, kGather ? strided : packed, count * sizeof(T));
      return;
    }
    // Interleaved channels. Compilers turn a constant stride into vector shuffles.
    if (kGather && stride == 2) return copy_strided(count, 2, strided, packed);
    if (kGather && stride == 3) return copy_strided(count, 3, strided, packed);
    if (kGather && stride == 4) return copy_strided(count, 4, strided, packed);
    copy_strided(count, stride, strided, packed);
  }

  // Copies by cache lines with prefetching, since memcpy would start each row with a cache miss.
  static constexpr int64_t kLine = 64 / sizeof(T);
  void gather_lines(int64_t count, const T* row, T* packed) const {
    for (int64_t index = 0; index + kLine <= count; index += kLine) {
      prefetch_ahead(row + index, ahead_);
      std::memcpy(packed + index, row + index, 64);
    }
    prefetch_ahead(row + count - 1, ahead_);
    std::memcpy(packed + count - kLine, row + count - kLine, 64);
  }

  [[gnu::always_inline]] static void copy_strided(int64_t count, int64_t stride,
                                                  T* __restrict strided, T* __restrict packed) {
#pragma GCC unroll 4
    for (int64_t index = 0; index < count; ++index) {
      if constexpr (kGather) {
        packed[index] = strided[index * stride];
      } else {
        strided[index * stride] = packed[index];
      }
    }
  }

  [[gnu::noinline]] void copy_plane(int64_t rows, int64_t columns, T* strided, T* packed) const {
    const int64_t row_stride = layout_.strides[densest_];
    const int64_t block_rows = row_stride == 1 ? rows - rows % kTransposeSide<T> : 0;
    const int64_t block_columns = columns - columns % kTransposeSide<T>;
    const int64_t column_stride = layout_.strides[0];
    const int64_t pitch = slab_[densest_];
    // A band of columns at a time, so that its cache lines serve every row.
    const int64_t band_columns = 64 * max_of<int64_t>(1, 32 / column_stride);
    for (int64_t band = 0; band < columns; band += band_columns) {
      const int64_t band_end = min_of(band + band_columns, columns);
      const int64_t blocks_end = min_of(band_end, block_columns);
      for (int64_t column = band; column < blocks_end; column += kTransposeSide<T>) {
        if (column + 2 * kAhead <= columns) {
          prefetch_columns(strided + (column + kAhead) * column_stride, block_rows);
        }
        for (int64_t row = 0; row < block_rows; row += kTransposeSide<T>) {
          T* strided_block = strided + column * column_stride + row;
          T* packed_block = packed + row * pitch + column;
          if constexpr (kGather) {
            transpose_block(strided_block, column_stride, packed_block, pitch);
          } else {
            transpose_block(packed_block, pitch, strided_block, column_stride);
          }
        }
      }
      for (int64_t row = blocks_end < band_end ? 0 : block_rows; row < rows; ++row) {
        const int64_t column = row < block_rows ? blocks_end : band;
        copy_row(band_end - column, strided + row * row_stride + column * column_stride,
                 packed + row * pitch + column);
      }
    }
  }

  // Columns are pages apart, and the hardware prefetcher does not cross pages.
  static constexpr int kAhead = 16;
  void prefetch_columns(const T* first, int64_t rows) const {
    for (int column = 0; column < kTransposeSide<T>; ++column) {
      for (int64_t row = 0; row < rows; row += 64 / sizeof(T)) {
        __builtin_prefetch(first + column * layout_.strides[0] + row, kGather ? 0 : 1, 2);
      }
    }
  }

  const Layout& layout_;
  int densest_;
  int64_t ahead_ = prefetch_distance(64, layout_, sizeof(T));
  int64_t slab_[kMaxRank];  // Elements per step along each dim.
};

template <bool kGather>
void copy(const ItemView& view, int width, int64_t first, int64_t count, char* packed) {
  with_width(width, [&]<class T>() {
    Copier<T, kGather>(*view.layout)
        .copy_range(view.layout->rank - 1, reinterpret_cast<T*>(view.data), first, count,
                    reinterpret_cast<T*>(packed));
  });
}

int64_t elements_of(const Layout& layout) {
  int64_t elements = 1;
  for (int dim = 0; dim < layout.rank; ++dim) elements *= layout.sizes[dim];
  return elements;
}

}  // namespace

void gather(const ItemView& view, int width, int64_t first, int64_t count, char* packed) {
  copy<true>(view, width, first, count, packed);
}

void spread(const ItemView& view, int width, int64_t first, int64_t count, const char* packed) {
  copy<false>(view, width, first, count, const_cast<char*>(packed));
}

bool is_transposed(const Layout& layout) { return densest_dim(layout) != 0; }

StagingBuffers::StagingBuffers(Context& context, const Operand* operand, int width,
                               int64_t min_elements, int parts)
    : width_(width) {
  if (operand == nullptr) return;
  // Up to three operands are staged in one call, which keeps all buffers under 8 MiB.
  const int64_t window = min_of<int64_t>(512 << 10, (2 << 20) / parts) / width;
  const auto layouts = operand->list != nullptr ? std::span(operand->layouts, operand->layout_count)
                                                : std::span(&operand->layout, 1);
  for (const Layout& layout : layouts) {
    if (layout.contiguous()) continue;
    const int64_t wanted = is_transposed(layout) ? max_of(window, min_elements) : min_elements;
    elements_ = max_of(elements_, min_of(wanted, elements_of(layout)));
  }
  elements_ = ceil_div(elements_, 64) * 64;  // Threads share no cache line.
  if (elements_ > 0) memory_ = scratch<char>(context, parts * elements_ * width);
}

const char* StagedReader::read_strided(const ItemView& view, int64_t first, int64_t count) {
  const Layout& layout = *view.layout;
  if (layout.strides[0] == 1) {
    const auto [offset, left_in_row] = layout.locate(first);
    if (count <= left_in_row) return view.data + offset * width_;
  }
  const bool is_buffered = view.data == buffered_.data && view.layout == buffered_.layout &&
                           first >= buffered_.origin &&
                           first + count <= buffered_.origin + buffered_count_;
  if (!is_buffered) {
    buffered_ = {view.data, view.layout, first};
    buffered_count_ =
        is_transposed(layout) ? min_of(capacity_, elements_of(layout) - first) : count;
    gather(view, width_, first, buffered_count_, buffer_);
  }
  return buffer_ + (first - buffered_.origin) * width_;
}

}  // namespace rle::cpu
