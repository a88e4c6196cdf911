// Note [Entries]
// Both encodings are a list of entries, each a value and a step. An entry spans some elements:
//   value runs   the step is a length; the entry spans `step` elements and fills them all
//   sparse runs  the step is a gap; the entry spans `step + 1` elements and fills the last
// Laid end to end, the spans of all entries form one line. Item i owns the entries from
// offsets[i] to offsets[i + 1], and its elements begin where the first of them lies on that line.
//
// A length of 0 and a gap of -1 span nothing. Such an empty entry may stand anywhere, and encoders
// fill spare capacity with them.
//
// Unchecked calls accept any steps: a lower one spans nothing either, sums stop at kInt64Max, what
// lies past an item's end is dropped, and what no entry reaches is zero.
#pragma once

#include <cstdint>

#include "core/items.h"
#include "core/numbers.h"

namespace rle {

enum class Coding : bool { kRuns, kSparse };

// What an entry spans beyond its step.
RLE_HOST_DEVICE constexpr int span_bias(Coding coding) { return coding == Coding::kSparse ? 1 : 0; }

// The step of an empty entry, which is the lowest valid one.
RLE_HOST_DEVICE constexpr int empty_step(Coding coding) { return -span_bias(coding); }

RLE_HOST_DEVICE constexpr int64_t span_of(int64_t step, Coding coding) {
  return step < 0 ? 0 : saturating_add(step, span_bias(coding));
}

// A 1-D tensor.
struct Column {
  char* data = nullptr;
  int64_t stride = 1;
  Dtype dtype = Dtype::kInt64;

  // Gives the same result as load_integer, with far less CUDA code than that function's switch.
  RLE_HOST_DEVICE int64_t integer(int64_t index) const { return integer_of(bits(index)); }
  RLE_HOST_DEVICE int64_t integer_of(int64_t raw) const {
    if (dtype == Dtype::kBool) return raw != 0 ? 1 : 0;
    if (dtype < Dtype::kInt8) return raw < 0 ? kInt64Max : raw;
    const int unused = 64 - 8 * width_of(dtype);
    return raw << unused >> unused;
  }
  template <class T>
  RLE_HOST_DEVICE T& at(int64_t index) const {
    return reinterpret_cast<T*>(data)[index * stride];
  }
  // An element of up to 8 bytes, in the form that set_integer stores unchanged.
  RLE_HOST_DEVICE int64_t bits(int64_t index) const {
    const int width = width_of(dtype);
    return width == 8   ? at<int64_t>(index)
           : width == 4 ? at<uint32_t>(index)
           : width == 2 ? at<uint16_t>(index)
                        : at<uint8_t>(index);
  }
  RLE_HOST_DEVICE void set_integer(int64_t index, int64_t value) const {
    const int width = width_of(dtype);
    if (width == 1) at<uint8_t>(index) = static_cast<uint8_t>(value);
    if (width == 2) at<uint16_t>(index) = static_cast<uint16_t>(value);
    if (width == 4) at<uint32_t>(index) = static_cast<uint32_t>(value);
    if (width == 8) at<int64_t>(index) = value;
  }
};

// Note [Narrow steps]
// A blob holds each step as a code of 1, 2 or 4 bytes. The largest code is an escape: that step is
// the next one in a list of long steps. Kernels widen codes a tile at a time, as they read them.
RLE_HOST_DEVICE constexpr int64_t escape_of(int width) { return (int64_t{1} << 8 * width) - 1; }

RLE_HOST_DEVICE constexpr Dtype unsigned_of(int width) {
  return width == 1   ? Dtype::kUInt8
         : width == 2 ? Dtype::kUInt16
         : width == 4 ? Dtype::kUInt32
                      : Dtype::kUInt64;
}

struct LongSteps {
  Column column;
  int64_t count = 0;

  // A missing long step reads as -2, which is below any valid step, so every check refuses it.
  RLE_HOST_DEVICE int64_t operator[](int64_t index) const {
    return index < count ? column.integer(index) : -2;
  }
};

struct Entries {
  Coding coding;
  int64_t capacity;  // The size of both columns.
  Column values;
  Column steps;
  Column count;       // If it has data, one element: the entries from there on are padding.
  Column offsets;     // If it has data, one more than there are items.
  LongSteps longs{};  // If it has data, the steps are codes, which only the kernels of blobs take.

  RLE_HOST_DEVICE int64_t given_count() const {
    return count.data != nullptr ? count.integer(0) : capacity;
  }

  // How many entries are not padding.
  RLE_HOST_DEVICE int64_t live() const {
    return count.data != nullptr ? clamped<int64_t>(count.integer(0), 0, capacity) : capacity;
  }

  // `item` may be from 0 to items.count, both included.
  RLE_HOST_DEVICE int64_t first_entry(int64_t item) const {
    if (offsets.data == nullptr) return item == 0 ? 0 : live();
    return clamped<int64_t>(offsets.integer(item), 0, live());
  }
};

inline constexpr int64_t kNowhere = kInt64Max;

// Keeps the first bad place. If threads race here, a later place may be kept.
RLE_HOST_DEVICE void note_fault(int64_t* fault, int64_t place) {
  if (place < *fault) *fault = place;
}

// What is wrong with an encoding. Each place is the first of its kind, or kNowhere.
struct Validation {
  int64_t count = 0;                  // As given, or the capacity.
  int64_t total = 0;                  // The sum of all spans.
  int64_t negative_entry = kNowhere;  // Its span is negative.
  // Not a fault. It tells callers that there are empty entries to drop.
  bool has_empty_gaps = false;
  int64_t bad_offset = kNowhere;
  int64_t bad_item = kNowhere;
  int64_t bad_item_span = 0;
};

// Checks one offset, for an index from 0 to `items`. Offsets must rise from 0 to the number of
// entries.
RLE_HOST_DEVICE bool offset_fits(const Entries& entries, int64_t items, int64_t index) {
  const int64_t offset = entries.offsets.integer(index);
  if (index == items && offset != entries.live()) return false;
  if (index == 0) return offset == 0;
  return offset >= entries.offsets.integer(index - 1) && offset <= entries.live();
}

RLE_HOST_DEVICE bool span_fits(Coding coding, int64_t span, int64_t item_size) {
  return coding == Coding::kRuns ? span == item_size : span <= item_size;
}

RLE_HOST_DEVICE bool span_fits(Coding coding, int64_t span, const Items& items, int64_t item) {
  return span_fits(items.padded ? Coding::kSparse : coding, span, items.size(item));
}

}  // namespace rle
