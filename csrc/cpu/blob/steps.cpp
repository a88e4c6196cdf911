// From the steps of an encoding to codes or a bitmask, on torch's threads.
#include <algorithm>
#include <numeric>

#include "core/errors.h"
#include "cpu/blob/kernels.h"
#include "cpu/runs/index.h"

namespace rle::cpu {
namespace {

int64_t tiles_of(const Entries& entries) { return ceil_div(entries.capacity, kEntryTileSize); }

// For each tile, and for the end, how many steps before it reach the escape of `code_width`.
std::vector<int64_t> longs_before(Context& context, const Entries& entries, const EntryIndex& index,
                                  int code_width) {
  std::vector<int64_t> before(tiles_of(entries) + 1);
  for_each_entry_tile(context, entries, index,
                      [&]<class Step>(int64_t tile, const Step* steps, int size) {
                        using Unsigned = std::make_unsigned_t<Step>;
                        const auto escape = static_cast<Unsigned>(escape_of(code_width));
                        int count = 0;
                        for (int step = 0; step < size; ++step)
                          count += static_cast<Unsigned>(steps[step]) >= escape;
                        before[tile + 1] = count;
                      });
  std::partial_sum(before.begin(), before.end(), before.begin());
  return before;
}

// The tile's long steps go from `first_long` to `end_long`.
template <class Code, class Step>
void narrow_tile(const Step* __restrict steps, int size, Code* __restrict codes,
                 const Column& longs, int64_t first_long, int64_t end_long) {
  constexpr auto kEscape = static_cast<std::make_unsigned_t<Step>>(escape_of(sizeof(Code)));
  for (int step = 0; step < size; ++step) {
    codes[step] = static_cast<Code>(min_of<std::make_unsigned_t<Step>>(steps[step], kEscape));
  }
  if (first_long == end_long) return;
  uint16_t escapes[kEntryTileSize + kPositionSlack];
  const std::span<const uint16_t> escaped = list_escapes(codes, size, escapes);
  if (std::ssize(escaped) != end_long - first_long) input_changed();
  for (const int step : escaped) longs.set_integer(first_long++, steps[step]);
}

// Sets the bits of entries whose gaps begin at element `next`, and which end before `end`. The word
// of element `next` may hold bits of the tile before, so this tile's bits of that word are returned
// and not written.
template <class Step>
uint64_t mark_tile(const Step* gaps, int size, uint64_t next, uint64_t end,
                   uint64_t* __restrict bitmask) {
  const auto position_of = [&](int index) {
    const uint64_t position = next + static_cast<std::make_unsigned_t<Step>>(gaps[index]);
    if (position >= end) input_changed();
    return position;
  };
  const uint64_t first_word = next / kWordBits;
  uint64_t first_bits = 0;
  int index = 0;
  for (; index < size; ++index) {
    const uint64_t position = position_of(index);
    if (position / kWordBits != first_word) break;
    first_bits |= uint64_t{1} << position % kWordBits;
    next = position + 1;
  }
  uint64_t bits = 0;
  for (uint64_t last_word = first_word; index < size; ++index) {
    const uint64_t position = position_of(index);
    const uint64_t word = position / kWordBits;
    bits = (bits & -uint64_t{word == last_word}) | uint64_t{1} << position % kWordBits;
    bitmask[word] = bits;
    last_word = word;
    next = position + 1;
  }
  return first_bits;
}

void write_bitmask(Context& context, const Entries& entries, const EntryIndex& index,
                   const blob::Payload& payload) {
  const auto* tiles = static_cast<const EntryTile*>(index.tiles);
  auto* words = reinterpret_cast<uint64_t*>(payload.bitmask);
  std::fill_n(words, ceil_div(payload.size, kWordBits), 0);
  std::vector<uint64_t> first_bits(tiles_of(entries));
  for_each_entry_tile(context, entries, index, [&](int64_t tile, const auto* gaps, int size) {
    first_bits[tile] = mark_tile(gaps, size, tiles[tile].start, tiles[tile + 1].start, words);
  });
  for (int64_t tile = 0; tile < tiles_of(entries); ++tile)
    words[tiles[tile].start / kWordBits] |= first_bits[tile];
}

}  // namespace

blob::LongCounts CpuBlobKernels::count_longs(Context& context, const Entries& entries,
                                             const EntryIndex& index) const {
  blob::LongCounts longs{longs_before(context, entries, index, 1).back(), 0, 0};
  if (longs.past8 > 0) longs.past16 = longs_before(context, entries, index, 2).back();
  if (longs.past16 > 0) longs.past32 = longs_before(context, entries, index, 4).back();
  return longs;
}

void CpuBlobKernels::pack_steps(Context& context, const Entries& entries, const EntryIndex& index,
                                const blob::Payload& payload) const {
  if (!payload.has_codes()) return write_bitmask(context, entries, index, payload);
  const Entries& out = payload.entries;
  const int width = width_of(out.steps.dtype);
  const std::vector<int64_t> before = out.longs.count > 0
                                          ? longs_before(context, entries, index, width)
                                          : std::vector<int64_t>(tiles_of(entries) + 1);
  if (before.back() != out.longs.count) input_changed();
  for_each_entry_tile(context, entries, index, [&](int64_t tile, const auto* steps, int size) {
    with_codes(out, tile * kEntryTileSize, [&](auto* codes) {
      narrow_tile(steps, size, codes, out.longs.column, before[tile], before[tile + 1]);
    });
  });
}

}  // namespace rle::cpu
