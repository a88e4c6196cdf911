// Maps that compute on the bounds of runs. See Note [Maps] in core/maps.h and Note [Bounds].
#pragma once

#include "core/segments/bounds.h"
#include "core/segments/slices.h"

namespace rle::maps {

// The steps of new entries, each of which ends where an old one does.
struct StepsBetween {
  const int64_t* ends;
  const int64_t* numbers;  // The numbers of the old entries. Null if each new entry is the old one.
  int64_t begin;           // Where the new line of spans begins.
  int64_t end;
  Coding coding;
  Column steps;

  RLE_HOST_DEVICE int64_t end_of(int64_t entry) const {
    return min_of(ends[numbers != nullptr ? numbers[entry] - 1 : entry], end);
  }

  RLE_HOST_DEVICE void operator()(int64_t entry) const {
    const int64_t previous = entry > 0 ? end_of(entry - 1) : begin;
    steps.set_integer(entry, end_of(entry) - previous - span_bias(coding));
  }
};

// Gathers the lengths of the numbered runs, and their values if those have data. A run whose number
// names none becomes zeros, and a negative length 0.
struct KeepEntries {
  Numbering sources;
  Column steps;
  Column kept_steps;
  Column values{};  // Each value has up to 8 bytes.
  Column kept_values{};

  RLE_HOST_DEVICE void operator()(int64_t entry) const {
    const int64_t source = sources[entry];
    const int64_t step = source >= 0 ? max_of<int64_t>(steps.integer(source), 0) : 0;
    const int64_t value = source >= 0 && values.data != nullptr ? values.bits(source) : 0;
    kept_steps.set_integer(entry, step);
    if (kept_values.data != nullptr) kept_values.set_integer(entry, value);
  }
};

// Writes 0, and then each entry's end.
struct ListBoundaries {
  const int64_t* ends;
  Column boundaries;

  RLE_HOST_DEVICE void operator()(int64_t index) const {
    boundaries.set_integer(index, index > 0 ? ends[index - 1] : 0);
  }
};

// Flags the entries that cover a place from `begin` to `end`.
struct FlagWindow {
  Bounds bounds;
  int64_t begin;
  int64_t end;
  uint8_t* flags;

  RLE_HOST_DEVICE void operator()(int64_t entry) const {
    flags[entry] = max_of(bounds.begins[entry], begin) < min_of(bounds.ends[entry], end) ? 1 : 0;
  }
};

// Merges the ends of two encodings. Each task finds its start by merge path (Odeh et al., 2012).
// An end that lies after the one before is flagged, and closes a piece within one entry of each.
struct MergeEnds {
  int per_task;
  Bounds a;
  Bounds b;
  int64_t* ends;
  int64_t* from_a;  // For each end, how many of the ends before it are from `a`.
  uint8_t* flags;

  int64_t tasks() const { return ceil_div(a.count + b.count, per_task); }

  RLE_HOST_DEVICE void operator()(int64_t task) const {
    const int64_t first = task * per_task;
    int64_t i = last_at_most(
        max_of<int64_t>(first - b.count, 0), min_of(first, a.count) + 1, 0,
        [&](int64_t taken) { return a.ends[taken - 1] <= b.ends[first - taken] ? 0 : 1; });
    int64_t previous = max_of(i > 0 ? a.ends[i - 1] : 0, i < first ? b.ends[first - i - 1] : 0);
    for (int64_t slot = first; slot < min_of(first + per_task, a.count + b.count); ++slot) {
      const int64_t a_end = i < a.count ? a.ends[i] : kNowhere;
      const int64_t b_end = slot - i < b.count ? b.ends[slot - i] : kNowhere;
      const int64_t end = min_of(a_end, b_end);
      ends[slot] = end;
      from_a[slot] = i;
      flags[slot] = end > previous ? 1 : 0;
      previous = end;
      i += a_end <= b_end ? 1 : 0;
    }
  }
};

// For each flagged end of a merge, the numbers of the two entries that cover the place before it.
struct NumberPieces {
  MergeEnds merged;
  const int64_t* numbers;  // The numbers of the flagged ends.
  int64_t* of_a;
  int64_t* of_b;

  RLE_HOST_DEVICE void operator()(int64_t piece) const {
    const int64_t slot = numbers[piece] - 1;
    const int64_t i = merged.from_a[slot];
    of_a[piece] = merged.a.covering(merged.ends[slot] - 1, i, i);
    of_b[piece] = merged.b.covering(merged.ends[slot] - 1, slot - i, slot - i);
  }
};

// Turns flat indices into the decoded tensor into the numbers of their elements among the values.
// The decoded tensor has `size` slices, and the dims after the slices' dim hold `inner` elements.
struct FindElements {
  Bounds bounds;
  Column indices;
  int64_t elements;
  int64_t size;
  int64_t inner;
  int64_t* numbers;
  int64_t* fault;

  RLE_HOST_DEVICE void operator()(int64_t query) const {
    int64_t index = indices.integer(query);
    if (index < 0) index += elements;
    int64_t number = 0;
    if (index < 0 || index >= elements) {
      note_fault(fault, query);
    } else if (size == elements) {
      number = bounds.covering(index, 0, bounds.count);
    } else if (const int64_t entry = bounds.covering(index / inner % size, 0, bounds.count)) {
      number = (index / inner / size * bounds.count + entry - 1) * inner + index % inner + 1;
    }
    numbers[query] = number;
  }
};

}  // namespace rle::maps
