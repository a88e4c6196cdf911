// Between wide and narrow steps, on torch's threads. See Note [Narrow steps].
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

template <class Body>
void with_codes_and_steps(const blob::Numbers& codes, const blob::Numbers& steps, int64_t first,
                          const Body& body) {
  with_numbers<uint8_t, uint16_t, uint32_t>(codes, first, [&](auto* code) {
    with_numbers<uint32_t, uint64_t>(steps, first, [&](auto* step) { body(code, step); });
  });
}

// For each tile, and for the end, how many numbers before it reach the escape of `code_width`.
std::vector<int64_t> longs_before(const BlobTiles& tiles, const blob::Numbers& numbers,
                                  int code_width) {
  std::vector<int64_t> before(tiles.count() + 1);
  tiles.for_each([&](const BlobTile& tile) {
    with_numbers<uint8_t, uint16_t, uint32_t, uint64_t>(
        numbers, tile.begin, [&]<class T>(const T* from) {
          const auto escape = static_cast<T>(blob::escape_of(code_width));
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

template <class Code, class Step>
void narrow_tile(const Step* __restrict steps, int size, Code* __restrict codes) {
  for (int index = 0; index < size; ++index) {
    codes[index] = static_cast<Code>(lesser<Step>(steps[index], std::numeric_limits<Code>::max()));
  }
}

template <class Code, class Step>
void widen_tile(const Code* __restrict codes, int size, Step* __restrict steps) {
  for (int index = 0; index < size; ++index) steps[index] = codes[index];
}

}  // namespace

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
    with_codes_and_steps(out.codes, steps, tile.begin, [&](auto* codes, const auto* from) {
      narrow_tile(from, tile.size, codes);
      int64_t next = before[tile.index];
      for_each_escape(codes, tile.size, before[tile.index + 1] - next,
                      [&](int index) { out.longs.store(next++, from[index]); });
    });
  });
}

void CpuBlobKernels::widen(Context& context, const blob::NarrowSteps& narrow,
                           const blob::Numbers& out) const {
  const BlobTiles tiles(context, out.size, out.width);
  const std::vector<int64_t> before = longs_before(tiles, narrow.codes, narrow.codes.width);
  const bool longs_match = before.back() == narrow.longs.size;
  tiles.for_each([&](const BlobTile& tile) {
    with_codes_and_steps(narrow.codes, out, tile.begin, [&]<class Step>(auto* codes, Step* steps) {
      widen_tile(codes, tile.size, steps);
      int64_t next = before[tile.index];
      for_each_escape(
          codes, tile.size, longs_match ? before[tile.index + 1] - next : 0, [&](int index) {
            steps[index] = static_cast<Step>(
                lesser<uint64_t>(narrow.longs.load(next++), std::numeric_limits<Step>::max()));
          });
    });
  });
  if (!longs_match) out.store(0, blob::kBadStep);
}

}  // namespace rle::cpu
