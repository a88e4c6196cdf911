// Note [Ragged items]
// The sizes of padded or jagged items lie on the device, and the host must not wait for them. So
// the encoder first writes the tables of Items there, by a scan. Item i gets a slot of the tensor,
// from starts[i] to starts[i + 1], and uses it up to ends[i]. Whatever the offsets and lengths
// hold, the slots do not overlap.
#pragma once

#include "core/runs/entries.h"

namespace rle {

// Rows are the slices along the ragged dim.
struct RaggedRows {
  int64_t items;
  int64_t rows;    // The rows of all slots together.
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

// What is wrong with RaggedRows. Each field is the first item with that fault, or kNowhere.
struct RaggedFaults {
  int64_t offset = kNowhere;  // Its slot lies outside the tensor, or ends before it begins.
  int64_t length = kNowhere;
};

// The running state of the scan, which covers the items up to some item.
struct RaggedProgress {
  int64_t start = 0;  // The greatest of their starts.
  RaggedFaults faults{};

  RLE_HOST_DEVICE RaggedProgress then(const RaggedProgress& next) const {
    return {max_of(start, next.start),
            {min_of(faults.offset, next.faults.offset), min_of(faults.length, next.faults.length)}};
  }
};

struct RaggedTables {
  RaggedRows given;  // Has at least one item.
  int64_t row_size;
  int64_t* starts;
  int64_t* ends;
  int64_t* used_rows;  // Or null.

  RLE_HOST_DEVICE RaggedProgress read(int64_t item) const {
    const int64_t first = given.given_start(item);
    const int64_t next = given.given_start(item + 1);
    const bool fits = first >= 0 && first <= next && next <= given.rows;
    const int64_t length = given.lengths.data != nullptr ? given.lengths.integer(item) : 0;
    const bool length_fits = !fits || (length >= 0 && length <= next - first);
    return {clamped<int64_t>(first, 0, given.rows),
            {fits ? kNowhere : item, length_fits ? kNowhere : item}};
  }

  // `progress` covers the items up to this one. Returns where its slot ends.
  RLE_HOST_DEVICE int64_t write(int64_t item, const RaggedProgress& progress) const {
    const int64_t next = max_of(progress.start, given.start(item + 1));
    int64_t rows = next - progress.start;
    if (given.lengths.data != nullptr)
      rows = clamped<int64_t>(given.lengths.integer(item), 0, rows);
    if (item == 0) starts[0] = progress.start * row_size;
    starts[item + 1] = next * row_size;
    ends[item] = (progress.start + rows) * row_size;
    if (used_rows != nullptr) used_rows[item] = rows;
    return next * row_size;
  }
};

}  // namespace rle
