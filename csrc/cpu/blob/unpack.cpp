// Counts and unpacks all tiles of a bitmask, on torch's threads.
#include <bit>
#include <numeric>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

const uint64_t* words_of(const char* bits, const BlobTile& tile) {
  return bits != nullptr ? reinterpret_cast<const uint64_t*>(bits) + tile.first_word() : nullptr;
}

// The place of the last mark before a tile, or -1.
int64_t last_mark_before(const char* mask, const int64_t* running, int64_t tile) {
  if (running[tile] == 0) return -1;
  const auto* words = reinterpret_cast<const uint64_t*>(mask);
  const int64_t holder =
      last_at_most(0, tile, running[tile] - 1, [&](int64_t index) { return running[index]; });
  int64_t word = (holder + 1) * kBlobTileWords - 1;
  while (words[word] == 0) --word;
  return word * kWordBits + kWordBits - 1 - std::countl_zero(words[word]);
}

}  // namespace

blob::MarkCounts CpuBlobKernels::count_marks(Context& context, const char* mask,
                                             int64_t size) const {
  const BlobTileKernels& kernels = blob_tile_kernels();
  const BlobTiles tiles(context, size, 1, 8);
  auto* before = scratch<int64_t>(context, tiles.count() + 1);
  before[0] = 0;
  tiles.for_each([&](const BlobTile& tile) {
    before[tile.index + 1] = kernels.count_bits(words_of(mask, tile), tile.words());
  });
  std::partial_sum(before, before + tiles.count() + 1, before);
  return {before, before[tiles.count()]};
}

void CpuBlobKernels::gaps_of_mask(Context& context, const char* mask, int64_t size,
                                  const int64_t* running, const blob::Numbers& gaps) const {
  const TileKernels& kernels = tile_kernels();
  BlobTiles(context, size, 1).for_each([&](const BlobTile& tile) {
    const auto count = static_cast<int>(running[tile.index + 1] - running[tile.index]);
    if (count == 0) return;
    uint16_t positions[kBlobTileSize + kPositionSlack];
    kernels.compact(words_of(mask, tile), tile.size, count, positions);
    kernels.write_steps(positions, count, last_mark_before(mask, running, tile.index) - tile.begin,
                        span_bias(Coding::kSparse), gaps.width == 8,
                        gaps.slice(running[tile.index], count).data);
  });
}

void CpuBlobKernels::unpack(Context& context, const blob::Unpacking& how,
                            const blob::Elements& out) const {
  const int width = out.width;
  const ItemView view = view_of(out.operand);
  const BlobTileKernels& kernels = blob_tile_kernels();
  const BlobTiles tiles(context, out.size, width);
  const StagingBuffers buffers(context, &out.operand, width, kBlobTileSize, tiles.parts());
  tiles.for_each_with([&](int part) {
    return [&, part](const BlobTile& tile) {
      const int64_t before = how.mask != nullptr ? how.running[tile.index] : 0;
      const TileUnpacking share{
          how.unmarked, words_of(how.mask, tile),    words_of(how.flags, tile),
          how.flag_bit, how.values + before * width, how.count - before};
      if (view.layout->contiguous()) {
        return kernels.unpack(share, width, tile.size, view.data + tile.begin * width);
      }
      char* buffer = buffers.of(part);
      if (how.unmarked == blob::Unmarked::kUnchanged) {
        gather(view, width, tile.begin, tile.size, buffer);
      }
      kernels.unpack(share, width, tile.size, buffer);
      spread(view, width, tile.begin, tile.size, buffer);
    };
  });
}

}  // namespace rle::cpu
