// Counts and unpacks all tiles of a bitmask, on torch's threads.
#include <numeric>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

const uint64_t* words_of(const char* bits, const BlobTile& tile) {
  return bits != nullptr ? reinterpret_cast<const uint64_t*>(bits) + tile.first_word() : nullptr;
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

void CpuBlobKernels::unpack(Context& context, const blob::Unpacking& how,
                            const blob::Elements& out) const {
  const int width = out.width;
  const View view = view_of(out.operand);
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
