// Note [Bounds]
// Decoding single elements follows the steps in order. Work on slices, and on the runs themselves,
// needs any entry at any time. So it first lists where each entry begins and ends. A sparse entry
// then covers only its kept place, and an empty one none.
//   lengths [2, 1, 3]  ->  begins [0, 2, 3], ends [2, 3, 6]
//   gaps    [1, 0, 3]  ->  begins [1, 2, 6], ends [2, 3, 7]
// Both bounds of padding are kNowhere, so the ends never fall. Reductions rely on that, so offsets
// and origins that are not checked must first be made to rise.
//
// An entry or a slice is named by its number, which counts from 1. Any other number names none.
#pragma once

#include "core/runs/entries.h"

namespace rle {

struct Bounds {
  int64_t* begins;
  int64_t* ends;
  int64_t count;

  // The first entry from `low` on that ends after `place`, or `high`.
  RLE_HOST_DEVICE int64_t ending_after(int64_t place, int64_t low, int64_t high) const {
    // The number of turns does not depend on the ends, so no branch is mispredicted.
    for (int64_t left = high - low + 1; left > 1; left -= left / 2) {
      low += ends[low + left / 2 - 1] <= place ? left / 2 : 0;
    }
    return low;
  }

  // The number of the entry that covers a place, or 0.
  RLE_HOST_DEVICE int64_t covering(int64_t place, int64_t low, int64_t high) const {
    const int64_t entry = ending_after(place, low, high);
    return entry < count && begins[entry] <= place ? entry + 1 : 0;
  }
};

// Where each item's first place is.
enum class Origin : uint8_t {
  kZero,
  kAfterRuns,   // After the entries of all earlier items.
  kAfterItems,  // After the places of all earlier items.
  kGiven,
};

// Lists the bounds of entries, once their places on the line of all spans are known.
struct Bounder {
  Entries entries;
  Items items;
  const int64_t* item_starts;  // Only with offsets.
  Origin origin;
  Column origins;  // For Origin::kGiven.
  Bounds bounds;   // Its begins may be null.
  int64_t* ranks;  // Each entry's index within its item. May be null.

  struct Item {
    int64_t first_entry;
    int64_t start;  // On the line of all spans.
    int64_t size;
    int64_t origin;
  };

  // The number of entries that belong to items. All later entries are padding.
  RLE_HOST_DEVICE int64_t owned() const {
    return items.count > 0 ? entries.first_entry(items.count) : 0;
  }

  RLE_HOST_DEVICE int64_t owner(int64_t entry) const {
    return last_at_most(0, items.count, entry,
                        [this](int64_t index) { return entries.first_entry(index); });
  }

  RLE_HOST_DEVICE Item item(int64_t index) const {
    const int64_t start = item_starts != nullptr ? item_starts[index] : 0;
    const int64_t first = origin == Origin::kAfterRuns    ? start
                          : origin == Origin::kAfterItems ? items.start(index)
                          : origin == Origin::kGiven      ? origins.integer(index)
                                                          : 0;
    const auto placed = clamped<int64_t>(first, 0, kNowhere - 1);
    const bool has_next = origin == Origin::kGiven && index + 1 < items.count;
    const int64_t limit = has_next ? origins.integer(index + 1) : kNowhere - 1;
    const int64_t room = clamped<int64_t>(limit, placed, kNowhere - 1) - placed;
    return {entries.first_entry(index), start, min_of(items.size(index), room), placed};
  }

  RLE_HOST_DEVICE void set(const Item& entry_item, int64_t entry, int64_t start,
                           int64_t end) const {
    if (entries.coding == Coding::kSparse) start = max_of(start, end - 1);
    if (bounds.begins != nullptr)
      bounds.begins[entry] =
          entry_item.origin + clamped<int64_t>(start - entry_item.start, 0, entry_item.size);
    bounds.ends[entry] =
        entry_item.origin + clamped<int64_t>(end - entry_item.start, 0, entry_item.size);
    if (ranks != nullptr) ranks[entry] = entry - entry_item.first_entry;
  }

  RLE_HOST_DEVICE void set_padding(int64_t entry) const {
    if (bounds.begins != nullptr) bounds.begins[entry] = kNowhere;
    bounds.ends[entry] = kNowhere;
  }
};

// Gives each of `count` places from `first` on a label, or 0 if no entry covers it.
struct Labelling {
  enum class Kind : uint8_t { kNumber, kRank, kPosition };

  Kind kind;
  Bounds bounds;
  const int64_t* ranks;  // For Kind::kRank.
  int64_t first;
  int64_t count;
  int64_t* labels;

  RLE_HOST_DEVICE int64_t label(int64_t entry, int64_t place) const {
    if (kind == Kind::kNumber) return entry + 1;
    return kind == Kind::kRank ? ranks[entry] : place - bounds.begins[entry];
  }
};

}  // namespace rle
