// From steps to codes and masks and back, on torch's threads. See Note [Narrow steps].
#include <algorithm>
#include <limits>
#include <numeric>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"

namespace rle::cpu {
namespace {

// Calls body(first number) with a pointer of the numbers' type, which is one of `Types`.
template <class... Types, class Body>
void with_numbers(const blob::Numbers& numbers, int64_t first, const Body& body) {
  ((numbers.width == sizeof(Types) ? body(reinterpret_cast<Types*>(numbers.data) + first) : void()),
   ...);
}

struct AnyNumbers {
  blob::Numbers numbers;

  uint64_t operator[](int index) const { return numbers.load(index); }
};

// The same, but where no such pointer will do, the body gets something else to index.
template <class... Types, class Body>
void with_any_numbers(const blob::Numbers& numbers, const BlobTile& tile, const Body& body) {
  if (numbers.stride == 1 && ((numbers.width == sizeof(Types)) || ...)) {
    return with_numbers<Types...>(numbers, tile.begin, body);
  }
  body(AnyNumbers{numbers.slice(tile.begin, tile.size)});
}

// For each tile, and for the end, how many numbers before it reach the escape of `code_width`.
std::vector<int64_t> longs_before(const BlobTiles& tiles, const blob::Numbers& numbers,
                                  int code_width) {
  std::vector<int64_t> before(tiles.count() + 1);
  if (code_width > numbers.width) return before;
  tiles.for_each([&](const BlobTile& tile) {
    with_any_numbers<uint8_t, uint16_t, uint32_t, uint64_t>(numbers, tile, [&](const auto from) {
      const auto escape = static_cast<std::decay_t<decltype(from[0])>>(blob::escape_of(code_width));
      int count = 0;
      for (int index = 0; index < tile.size; ++index) count += from[index] >= escape;
      before[tile.index + 1] = count;
    });
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  return before;
}

// Calls visit(index) for each escape among a tile's `count` of them.
template <class Code, class Visit>
void for_each_escape(const Code* codes, int size, int64_t count, const Visit& visit) {
  if (count == 0) return;
  uint64_t bits[kBlobTileWords];
  uint16_t places[kBlobTileSize + kPositionSlack];
  blob_tile_kernels().mark_escapes(reinterpret_cast<const char*>(codes), sizeof(Code), size, bits);
  tile_kernels().compact(bits, size, static_cast<int>(count), places);
  for (int escape = 0; escape < count; ++escape) visit(places[escape]);
}

template <class Code, class Steps>
void narrow_tile(const Steps steps, int size, Code* __restrict codes) {
  using Step = std::decay_t<decltype(steps[0])>;
  for (int index = 0; index < size; ++index) {
    codes[index] = static_cast<Code>(lesser<Step>(steps[index], std::numeric_limits<Code>::max()));
  }
}

template <class Code, class Step>
void widen_tile(const Code* __restrict codes, int size, Step* __restrict steps) {
  for (int index = 0; index < size; ++index) steps[index] = codes[index];
}

// Sets the bits of entries whose gaps begin at element `next`. The word of that element may hold
// bits of the tile before, so it is returned and not written.
template <class Gaps>
uint64_t mark_tile(const Gaps gaps, int size, uint64_t next, uint64_t* __restrict mask) {
  const uint64_t first_word = next / kWordBits;
  uint64_t first_bits = 0;
  int index = 0;
  for (; index < size && (next + gaps[index]) / kWordBits == first_word; ++index) {
    next += gaps[index];
    first_bits |= uint64_t{1} << next++ % kWordBits;
  }
  uint64_t bits = 0;
  for (uint64_t last_word = first_word; index < size; ++index) {
    next += gaps[index];
    const uint64_t word = next / kWordBits;
    bits = (bits & -uint64_t{word == last_word}) | uint64_t{1} << next++ % kWordBits;
    mask[word] = bits;
    last_word = word;
  }
  return first_bits;
}

}  // namespace

void CpuBlobKernels::mask_of_gaps(Context& context, const blob::Numbers& gaps, char* mask,
                                  int64_t size) const {
  const BlobTiles tiles(context, gaps.size, gaps.width);
  std::vector<uint64_t> starts(tiles.count() + 1);
  tiles.for_each([&](const BlobTile& tile) {
    with_any_numbers<uint32_t, uint64_t>(gaps, tile, [&](const auto from) {
      uint64_t span = tile.size;
      for (int index = 0; index < tile.size; ++index) span += from[index];
      starts[tile.index + 1] = span;
    });
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  auto* words = reinterpret_cast<uint64_t*>(mask);
  std::fill_n(words, ceil_div(size, kWordBits), 0);
  std::vector<uint64_t> first_bits(tiles.count());
  tiles.for_each([&](const BlobTile& tile) {
    with_any_numbers<uint32_t, uint64_t>(gaps, tile, [&](const auto from) {
      first_bits[tile.index] = mark_tile(from, tile.size, starts[tile.index], words);
    });
  });
  for (int64_t tile = 0; tile < tiles.count(); ++tile) {
    words[starts[tile] / kWordBits] |= first_bits[tile];
  }
}

blob::LongCounts CpuBlobKernels::count_longs(Context& context, const blob::Numbers& steps) const {
  const BlobTiles tiles(context, steps.size, steps.width);
  blob::LongCounts longs{longs_before(tiles, steps, 1).back(), 0, 0};
  if (longs.past8 > 0) longs.past16 = longs_before(tiles, steps, 2).back();
  if (longs.past16 > 0) longs.past32 = longs_before(tiles, steps, 4).back();
  return longs;
}

void CpuBlobKernels::narrow(Context& context, const blob::Numbers& steps,
                            const blob::NarrowSteps& out) const {
  const BlobTiles tiles(context, steps.size, steps.width);
  const std::vector<int64_t> before = out.longs.size > 0
                                          ? longs_before(tiles, steps, out.codes.width)
                                          : std::vector<int64_t>(tiles.count() + 1);
  tiles.for_each([&](const BlobTile& tile) {
    with_numbers<uint8_t, uint16_t, uint32_t>(out.codes, tile.begin, [&](auto* codes) {
      with_any_numbers<uint32_t, uint64_t>(steps, tile, [&](const auto from) {
        narrow_tile(from, tile.size, codes);
        int64_t next = before[tile.index];
        for_each_escape(codes, tile.size, before[tile.index + 1] - next,
                        [&](int index) { out.longs.store(next++, from[index]); });
      });
    });
  });
}

void CpuBlobKernels::widen(Context& context, const blob::NarrowSteps& narrow,
                           const blob::Numbers& out) const {
  const BlobTiles tiles(context, out.size, out.width);
  const std::vector<int64_t> before = longs_before(tiles, narrow.codes, narrow.codes.width);
  const bool longs_match = before.back() == narrow.longs.size;
  tiles.for_each([&](const BlobTile& tile) {
    with_numbers<uint8_t, uint16_t, uint32_t>(narrow.codes, tile.begin, [&](const auto* codes) {
      with_numbers<uint32_t, uint64_t>(out, tile.begin, [&]<class Step>(Step* steps) {
        widen_tile(codes, tile.size, steps);
        int64_t next = before[tile.index];
        for_each_escape(
            codes, tile.size, longs_match ? before[tile.index + 1] - next : 0, [&](int index) {
              steps[index] = static_cast<Step>(
                  lesser<uint64_t>(narrow.longs.load(next++), std::numeric_limits<Step>::max()));
            });
      });
    });
  });
  if (!longs_match) out.store(0, blob::kBadStep);
}

}  // namespace rle::cpu
