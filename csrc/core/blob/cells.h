// Note [Cells]
// A message holds a blob for each piece of a tensor, and a worker holds boxes of that tensor. A
// cell is the part of a piece that lies in one box. Its changes are staged as a sorted list of
// places in the cell, with a value for each, so they stay valid if the weights move.
//
// Note [Cell sums]
// A cell's sum adds up each 16-bit unit of its elements, times a key for the unit's position in the
// whole tensor. So the sums of any parts add up to that of the whole, however the tensor is sharded
// or strided, and a write changes a sum by the terms of only its own elements. docs/formats.md has
// the definition.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/blob/checksum.h"

namespace rle::blob {

// Two sums with different keys, each modulo 2^32.
struct CellSum {
  uint32_t low = 0;
  uint32_t high = 0;

  bool operator==(const CellSum&) const = default;
  RLE_HOST_DEVICE CellSum operator*(const CellSum& other) const {
    return {low * other.low, high * other.high};
  }
  RLE_HOST_DEVICE void operator+=(const CellSum& other) {
    low += other.low;
    high += other.high;
  }
};

// A unit's key is the product of a key for its block and a key for its index in the block. The
// second has 16 bits, so that a vector instruction multiplies and adds many units at once.
inline constexpr int kBlockUnits = 1024;

RLE_HOST_DEVICE constexpr uint32_t widened(uint32_t unit) {
  return static_cast<uint32_t>(static_cast<int16_t>(unit));
}

RLE_HOST_DEVICE constexpr CellSum block_key(uint64_t block) {
  const uint64_t bits = scramble(block);
  return {static_cast<uint32_t>(bits) | 1, static_cast<uint32_t>(bits >> 32) | 1};
}

RLE_HOST_DEVICE constexpr CellSum index_key(uint32_t index) {
  uint32_t bits = (index + 1) * 0x9E3779B9;
  bits = (bits ^ bits >> 15) * 0x85EBCA6B;
  bits ^= bits >> 16;
  return {widened(bits | 1), widened(bits >> 16 | 1)};
}

// The index keys of a block, for kernels that load several at once.
struct IndexKeys {
  alignas(64) int16_t low[kBlockUnits]{};
  alignas(64) int16_t high[kBlockUnits]{};

  constexpr IndexKeys() {
    for (int index = 0; index < kBlockUnits; ++index) {
      low[index] = static_cast<int16_t>(index_key(index).low);
      high[index] = static_cast<int16_t>(index_key(index).high);
    }
  }
};

inline constexpr IndexKeys kIndexKeys{};

// The terms of neighbouring units on the host, before they are multiplied by their block's key.
// Compilers turn this loop into the dot products of 16-bit vectors that every processor has.
template <class UnitAt>
[[gnu::always_inline]] inline CellSum dot_with_keys(const UnitAt& unit_at, int units,
                                                    uint32_t index) {
  const int16_t* low_keys = kIndexKeys.low + index;
  const int16_t* high_keys = kIndexKeys.high + index;
  uint32_t low = 0;
  uint32_t high = 0;
  for (int unit = 0; unit < units; ++unit) {
    const int16_t number = unit_at(unit);
    low += static_cast<uint32_t>(number * low_keys[unit]);
    high += static_cast<uint32_t>(number * high_keys[unit]);
  }
  return {low, high};
}

// An element of one byte is one unit.
template <class T>
inline constexpr int kUnits = (sizeof(T) + 1) / 2;

template <class T>
RLE_HOST_DEVICE CellSum unit_of(const T& element, int unit) {
  uint64_t bits = 0;
  if constexpr (sizeof(T) <= 8) {
    bits = element;
  } else {
    bits = unit < 4 ? element.low : element.high;
  }
  const uint32_t number = widened(static_cast<uint32_t>(bits >> unit % 4 * 16));
  return {number, number};
}

// An element's term before it is multiplied by its block's key. `index` is that of its first unit
// in the block.
template <class T>
RLE_HOST_DEVICE CellSum term_in_block(const T& element, uint32_t index) {
  CellSum sum;
  for (int unit = 0; unit < kUnits<T>; ++unit)
    sum += unit_of(element, unit) * index_key(index + unit);
  return sum;
}

// One dim of a cell, or several that are merged.
struct Axis {
  uint32_t size;
  int64_t stride;  // In memory.
  uint64_t step;   // In the whole tensor, which is 1 for the first axis.
};

struct CellSums {
  CellSum all;     // Of every element before any is written, if Cell::sums_all is set.
  CellSum before;  // Of the elements that have a change.
  CellSum after;   // Of their new values.
};

enum class Pass : uint8_t { kRead, kWrite, kUndo };

struct Cell {
  char* data;
  uint64_t origin;  // The position of its first element in the whole tensor.
  uint32_t size;
  int first_axis;  // In the call's list of axes, where the innermost comes first.
  int rank;
  int width;
  bool bools;
  bool sums_all = false;
  bool adds = false;  // True if the values are distances from the old elements, as in FromBase.
  int64_t count = 0;
  const uint32_t* places = nullptr;
  char* values = nullptr;
  CellSums* sums = nullptr;

  struct Spot {
    int64_t offset;
    uint64_t position;
    uint32_t left_in_row;
  };

  RLE_HOST_DEVICE Spot locate(const Axis* axes, uint32_t place) const {
    axes += first_axis;
    Spot spot{0, origin, size - place};
    RLE_ROLLED
    for (int dim = 0; dim < rank - 1; ++dim) {
      const uint32_t within = place % axes[dim].size;
      place /= axes[dim].size;
      spot = {spot.offset + within * axes[dim].stride, spot.position + within * axes[dim].step,
              dim == 0 ? axes[0].size - within : spot.left_in_row};
    }
    return {spot.offset + place * axes[rank - 1].stride,
            spot.position + place * axes[rank - 1].step, spot.left_in_row};
  }

  template <class T>
  RLE_HOST_DEVICE T as_summed(const T& element) const {
    return sizeof(T) == 1 && bools ? as_bools(element) : element;
  }

  // Sums the elements from `begin` to `end`, in stretches that lie in one row and one block.
  // `sum_stretch(first, stride, count, index)` adds up term_in_block.
  template <class T, class SumStretch>
  RLE_HOST_DEVICE CellSum sum(const Axis* axes, uint32_t begin, uint32_t end,
                              const SumStretch& sum_stretch) const {
    CellSum total;
    RLE_ROLLED
    while (begin < end) {
      const Spot spot = locate(axes, begin);
      const uint64_t unit = spot.position * kUnits<T>;
      const auto index = static_cast<uint32_t>(unit % kBlockUnits);
      const uint32_t length =
          min_of(min_of(spot.left_in_row, end - begin), (kBlockUnits - index) / kUnits<T>);
      const T* first = reinterpret_cast<const T*>(data) + spot.offset;
      total += sum_stretch(first, axes[first_axis].stride, static_cast<int>(length), index) *
               block_key(unit / kBlockUnits);
      begin += length;
    }
    return total;
  }

  // Takes one change through a pass. A value that replaces an element swaps places with it, so that
  // the write can be undone.
  template <class T>
  RLE_HOST_DEVICE void visit(const Spot& spot, int64_t change, Pass pass, CellSums& totals) const {
    T& element = reinterpret_cast<T*>(data)[spot.offset];
    T& value = reinterpret_cast<T*>(values)[change];
    const uint64_t unit = spot.position * kUnits<T>;
    const auto index = static_cast<uint32_t>(unit % kBlockUnits);
    const T before = element;
    T after = value;
    if constexpr (sizeof(T) <= 8) {
      const auto distance = static_cast<T>(after >> 1 ^ (T{0} - (after & 1)));
      if (adds) after = static_cast<T>(pass == Pass::kUndo ? before - distance : before + distance);
    }
    const CellSum key = block_key(unit / kBlockUnits);
    totals.before += term_in_block(as_summed(before), index) * key;
    totals.after += term_in_block(as_summed(after), index) * key;
    if (pass == Pass::kRead) return;
    element = after;
    if (!adds) value = before;
  }
};

// One dim of a piece, or several that are merged, and the range of it that a cell takes.
struct Range {
  uint32_t whole;
  uint32_t start;
  uint32_t size;
};

// Picks the changes of a piece that lie in a cell. One pass counts them for each chunk of changes,
// and a second writes them.
struct Selection {
  static constexpr int kChunkSize = 128;

  const uint32_t* places;
  const char* values;
  int64_t count;
  int width;
  int first_range = 0;  // In the call's list of ranges, where the innermost comes first.
  int rank = 0;
  uint32_t first = 0;  // The places of the cell's first and last element in the piece.
  uint32_t last = 0;
  int64_t first_chunk;
  uint32_t* picked_places = nullptr;
  char* picked_values = nullptr;

  // Turns a place in the piece into one in the cell, if it lies there.
  RLE_HOST_DEVICE bool holds(const Range* ranges, uint32_t& place) const {
    uint32_t outer = place;
    uint32_t step = 1;
    bool inside = true;
    place = 0;
    RLE_ROLLED
    for (int dim = 0; dim < rank; ++dim) {
      const Range range = ranges[first_range + dim];
      const uint32_t within = (dim < rank - 1 ? outer % range.whole : outer) - range.start;
      if (dim < rank - 1) outer /= range.whole;
      inside &= within < range.size;
      place += within * step;
      step *= range.size;
    }
    return inside;
  }
};

struct SelectChunk {
  const Selection* selections;
  int64_t count;
  const Range* ranges;
  // For each chunk. The first pass writes its count, and the second reads where its changes go.
  uint32_t* numbers;
  bool writes;

  RLE_HOST_DEVICE void operator()(int64_t chunk) const {
    const Selection selection = selections[last_at_most(
        0, count, chunk, [this](int64_t item) { return selections[item].first_chunk; })];
    const int64_t begin = (chunk - selection.first_chunk) * Selection::kChunkSize;
    const int64_t end = min_of(begin + Selection::kChunkSize, selection.count);
    const bool meets =
        selection.places[begin] <= selection.last && selection.places[end - 1] >= selection.first;
    uint32_t next = writes ? numbers[chunk] : 0;
    for (int64_t change = begin; meets && change < end; ++change) {
      uint32_t place = selection.places[change];
      if (!selection.holds(ranges, place)) continue;
      if (writes) {
        selection.picked_places[next] = place;
        copy_value(selection.width, selection.values, change, selection.picked_values, next);
      }
      ++next;
    }
    if (!writes) numbers[chunk] = next;
  }

 private:
  RLE_HOST_DEVICE static void copy_value(int width, const char* from, int64_t source, char* to,
                                         int64_t target) {
    with_width(width, [&]<class T>() {
      reinterpret_cast<T*>(to)[target] = reinterpret_cast<const T*>(from)[source];
    });
  }
};

}  // namespace rle::blob
