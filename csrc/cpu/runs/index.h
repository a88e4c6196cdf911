// Finds the entries that cover given elements. See Note [Entries] in core/runs/entries.h.
#pragma once

#include <span>

#include "core/runs/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

inline constexpr int kEntryTileSize = 1024;

// An extra tile follows the last one, with the total of all spans as its start.
struct EntryTile {
  int64_t start;           // On the line of all spans.
  bool all_ones;           // Each entry spans one element, so the values are the elements.
  int least;               // The least of its steps and 0, clamped to -2 or more.
  int64_t first_long = 0;  // How many escapes come before. See Note [Narrow steps].
};

// Gives one thread contiguous entries, a tile at a time. Only int64 gaps may be negative, and such
// entries are empty. But steps are read in place and may change, so no caller may rely on that to
// stay in bounds.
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
    int64_t end;    // The end of the item's entries.
    int64_t spent;  // How much of the entry's span lies before `begin`.
  };
  Cursor seek(const EntryIndex& index, int64_t item, int64_t begin);

  const EntryTile& tile_of(int64_t entry) const { return tiles_[entry / kEntryTileSize]; }

 private:
  template <class Step>
  void widen_codes(int64_t tile, int size);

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

// Calls body(tile, steps, size) for each tile of entries that have no padding, on torch's threads.
template <class Body>
void for_each_entry_tile(const Context& context, const Entries& entries, const EntryIndex& index,
                         const Body& body) {
  const int parts = parts_for(context, entries.capacity, sizeof(int32_t));
  parallel_for(context, ceil_div(entries.capacity, kEntryTileSize), parts,
               [&](int /*part*/, int64_t begin, int64_t end) {
                 EntryReader reader(entries, index);
                 for (int64_t tile = begin; tile < end; ++tile) {
                   const EntrySpan span = reader.steps(tile * kEntryTileSize, entries.capacity);
                   with_steps(span, [&](const auto* steps) { body(tile, steps, span.size); });
                 }
               });
}

// Calls body(codes) with a pointer of the right type to the code of entry `first`.
template <class Body>
decltype(auto) with_codes(const Entries& entries, int64_t first, const Body& body) {
  const Column& codes = entries.steps;
  if (codes.dtype == Dtype::kUInt8) return body(&codes.at<uint8_t>(first));
  if (codes.dtype == Dtype::kUInt16) return body(&codes.at<uint16_t>(first));
  return body(&codes.at<uint32_t>(first));
}

// Where the escapes among a tile's codes are, found by the mask and compact steps.
template <class Code>
std::span<const uint16_t> list_escapes(const Code* codes, int size, uint16_t* room) {
  Code is_escape[kEntryTileSize];
  for (int index = 0; index < size; ++index)
    is_escape[index] = codes[index] == static_cast<Code>(~Code{0}) ? 1 : 0;
  uint64_t bits[kEntryTileSize / kWordBits];
  const Selector nonzero = Selector::any_bit(unsigned_of(sizeof(Code)));
  const int count = tile_kernels().mask(nonzero, nonzero.bits, is_escape, nullptr, size, bits);
  tile_kernels().compact(bits, size, count, room);
  return {room, static_cast<size_t>(count)};
}

// Copies the column, so that no other thread can change it. A column without data is returned as it
// is.
Column copy_of(Context& context, const Column& integers, int64_t size);

inline int64_t item_start(const EntryIndex& index, int64_t item) {
  return index.item_starts != nullptr ? index.item_starts[item] : 0;
}

}  // namespace rle::cpu
