// Finds one's way among entries. See Note [Entries] in core/runs/entries.h.
#pragma once

#include <cstdint>

#include "core/runs/kernels.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

inline constexpr int kEntryTileSize = 1024;

// One more follows the last, with the total as its start.
struct EntryTile {
  int64_t start;  // On the line of all spans.
  bool all_ones;  // Each entry spans one element, so the values are the elements.
  bool any_negative;
};

// Gives one thread contiguous entries whose steps are not negative, a tile at a time.
class EntryReader {
 public:
  EntryReader(const Entries& entries, const EntryIndex& index)
      : entries_(entries), tiles_(static_cast<const EntryTile*>(index.tiles)) {}

  // From `first` to `end` or the end of its tile. Valid until the next call.
  EntrySpan steps(int64_t first, int64_t end);
  EntrySpan steps_and_values(int64_t first, int64_t end);

  // Where an entry begins on the line.
  int64_t start_of(int64_t entry);

  // The entry of an item whose span holds element `begin` of it, or the item's end.
  struct Cursor {
    int64_t entry;
    int64_t end;    // Of the item's entries.
    int64_t spent;  // How much of the entry's span lies before.
  };
  Cursor seek(const EntryIndex& index, int64_t item, int64_t begin);

  const EntryTile& tile_of(int64_t entry) const { return tiles_[entry / kEntryTileSize]; }

 private:
  const Entries& entries_;
  const EntryTile* tiles_;
  int64_t steps_tile_ = -1;
  int64_t values_tile_ = -1;
  int64_t steps_[kEntryTileSize];
  Bits128 values_[kEntryTileSize];
};

// Calls body(steps) with a pointer of the right type.
template <class Body>
decltype(auto) with_steps(const EntrySpan& span, const Body& body) {
  return span.wide ? body(static_cast<const int64_t*>(span.steps))
                   : body(static_cast<const int32_t*>(span.steps));
}

inline int64_t item_start(const EntryIndex& index, int64_t item) {
  return index.item_starts != nullptr ? index.item_starts[item] : 0;
}

}  // namespace rle::cpu
