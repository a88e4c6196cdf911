// Note [Ragged items]
// The sizes of padded or jagged items lie on the device, and the host must not wait for them. So
// two maps write the tables of Items there. Item i gets a slot of the tensor, from starts[i] to
// starts[i + 1], and uses it up to ends[i]. Whatever is given, the slots do not overlap.
#pragma once

#include "core/runs/entries.h"

namespace rle::maps {

// Rows are the slices along the ragged dim.
struct RaggedRows {
  int64_t items;
  int64_t rows;    // Of all slots together.
  Column offsets;  // If it has data, where each slot begins, and then where the last one ends.
  int64_t even;    // Otherwise, the rows of each slot.
  Column lengths;  // If it has data, the rows that each item uses.

  RLE_HOST_DEVICE int64_t given_start(int64_t item) const {
    return offsets.data != nullptr ? offsets.integer(item) : item * even;
  }
  RLE_HOST_DEVICE int64_t start(int64_t item) const {
    return clamped<int64_t>(given_start(item), 0, rows);
  }
};

// What is wrong with RaggedRows. Each is an item, or kNowhere.
struct RaggedFaults {
  int64_t falling;  // Its slot ends before it begins. All items are then taken as empty.
  int64_t offset;   // Its slot lies outside the tensor.
  int64_t length;
};

struct CheckRagged {
  RaggedRows given;
  RaggedFaults* faults;

  RLE_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t begin = given.start(item);
    const int64_t end = given.start(item + 1);
    if (end < begin) note_fault(&faults->falling, item);
    if (begin != given.given_start(item) || end != given.given_start(item + 1)) {
      note_fault(&faults->offset, item);
    }
    if (given.lengths.data == nullptr) return;
    const int64_t length = given.lengths.integer(item);
    if (length < 0 || length > end - begin) note_fault(&faults->length, item);
  }
};

// For each item, and one more.
struct PlaceRagged {
  RaggedRows given;
  const RaggedFaults* faults;
  int64_t row_size;
  int64_t* starts;
  int64_t* ends;
  int64_t* used_rows;

  RLE_HOST_DEVICE void operator()(int64_t item) const {
    const bool sound = faults->falling == kNowhere;
    starts[item] = sound ? given.start(item) * row_size : 0;
    if (item == given.items) return;
    int64_t rows = sound ? given.start(item + 1) - given.start(item) : 0;
    if (given.lengths.data != nullptr) {
      rows = clamped<int64_t>(given.lengths.integer(item), 0, rows);
    }
    used_rows[item] = rows;
    ends[item] = starts[item] + rows * row_size;
  }
};

}  // namespace rle::maps
