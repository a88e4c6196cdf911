// Copies and checksums, on torch's threads.
#include <cstring>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"
#include "cpu/stretches.h"

namespace rle::cpu {

void* CpuBlobKernels::zeroed_scratch(Context& context, int64_t bytes) const {
  return std::memset(context.allocate(bytes), 0, bytes);
}

void CpuBlobKernels::fetch(Context&, std::span<const blob::Snippet> snippets,
                           std::span<char> host) const {
  for (const auto [data, size, offset, stride] : snippets) {
    for (int64_t byte = 0; byte < size; ++byte) host[offset + byte] = data[byte * stride];
  }
}

void CpuBlobKernels::store(Context&, std::span<const blob::Snippet> snippets,
                           std::span<const char> host) const {
  for (const auto [data, size, offset, stride] : snippets) {
    for (int64_t byte = 0; byte < size; ++byte) data[byte * stride] = host[offset + byte];
  }
}

blob::Job CpuBlobKernels::copy(Context& context, const blob::Batch& from, const blob::Batch& to,
                               std::span<const blob::PageSums> /*sums*/) const {
  return [&] {
    const Items& items = from.items();
    const int width = from.width();
    const auto copy_stretch = [&](int64_t item, int64_t begin, int64_t end) {
      const ItemView source = from.operand().view(items, item);
      const ItemView target = to.operand().view(items, item);
      if (!target.layout->contiguous()) {
        return spread(target, width, begin, end - begin, source.data + begin * width);
      }
      gather(source, width, begin, end - begin, target.data + begin * width);
      if (from.operand().bools) normalize_bools(target.data + begin, end - begin);
    };
    for_each_stretch(context, items, parts_for(context, items.elements, width),
                     [&](int /*part*/) { return copy_stretch; });
  };
}

void CpuBlobKernels::checksum(Context& context, const blob::Batch& batch,
                              std::span<const blob::PageSums> sums) const {
  const int64_t width = batch.width();
  const Operand& operand = batch.operand();
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(batch.items(), kBlobTileSize, table);
  const int parts = parts_for(context, tiling, width);
  const StagingBuffers buffers(context, &operand, batch.width(), kBlobTileSize, parts);
  auto* terms = scratch<uint64_t>(context, tiling.tiles);
  for_each_tile(context, tiling, parts, [&](int part) {
    return [&, reader = StagedReader(buffers, part)](int64_t index, const Tile& tile) mutable {
      const char* data = reader.read(operand.view(tiling.items, tile.item), tile.begin, tile.size);
      terms[index] = blob_tile_kernels().checksum(
          data, tile.size * width, tile.begin * width / blob::kPageBytes, operand.bools);
    };
  });
  for (int64_t index = 0; index < tiling.tiles; ++index)
    *sums[tiling.tile(index).item].total += terms[index];
}

}  // namespace rle::cpu
