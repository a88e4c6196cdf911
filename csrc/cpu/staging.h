// Strided tensors are used in place where their rows allow, and through a small buffer elsewhere.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/context.h"
#include "core/items.h"

namespace rle::cpu {

// Both copy `count` elements, starting at row-major index `first` of the view's layout. gather
// copies them into the contiguous buffer `packed`, and spread copies them out of it.
void gather(const ItemView& view, int width, int64_t first, int64_t count, char* packed);
void spread(const ItemView& view, int width, int64_t first, int64_t count, const char* packed);

// See Note [Bools] in core/bits.h.
inline void normalize_bools(char* bools, int64_t count) {
  auto* bytes = reinterpret_cast<uint8_t*>(bools);
  for (int64_t index = 0; index < count; ++index) bytes[index] = as_bools(bytes[index]);
}

// Whether some outer dim has a smaller stride than the innermost, and that stride is not 0.
bool is_transposed(const Layout& layout);

// A buffer of at least `min_elements` for each of several threads. Transposed operands get larger
// buffers, so that one pass over their cache lines fills many rows.
class StagingBuffers {
 public:
  StagingBuffers(Context& context, const Operand* operand, int width, int64_t min_elements,
                 int parts);

  char* of(int part) const { return memory_ + part * elements_ * width_; }
  int64_t elements() const { return elements_; }
  int width() const { return width_; }

 private:
  char* memory_ = nullptr;
  int64_t elements_ = 0;
  int width_;
};

// Gives one thread contiguous access to ranges of a view's elements.
class StagedReader {
 public:
  StagedReader(const StagingBuffers& buffers, int part)
      : buffer_(buffers.of(part)), capacity_(buffers.elements()), width_(buffers.width()) {}

  // `count` elements from element `begin` of the item on, valid until the next call.
  const char* read(const ItemView& view, int64_t begin, int64_t count) {
    if (view.layout->contiguous()) return view.data + (view.origin + begin) * width_;
    return read_strided(view, view.origin + begin, count);
  }

 private:
  const char* read_strided(const ItemView& view, int64_t first, int64_t count);

  char* buffer_;
  int64_t capacity_;
  int width_;
  ItemView buffered_{};  // Its origin is the first element in the buffer.
  int64_t buffered_count_ = 0;
};

}  // namespace rle::cpu
