// Copies and checksums, on torch's threads.
#include <cstring>
#include <numeric>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"

namespace rle::cpu {

void CpuBlobKernels::fetch(Context&, void* host, const void* device, int64_t bytes) const {
  std::memcpy(host, device, bytes);
}

void CpuBlobKernels::store(Context&, void* device, const void* host, int64_t bytes) const {
  std::memcpy(device, host, bytes);
}

void CpuBlobKernels::flatten(Context& context, const blob::Elements& from, char* to) const {
  if (from.size == 0) return;
  for_each_share(context, from.size, parts_for(context, from.size, from.width),
                 [&](int /*part*/, int64_t begin, int64_t end) {
                   gather(view_of(from.operand), from.width, begin, end - begin,
                          to + begin * from.width);
                   if (from.operand.bools) normalize_bools(to + begin, end - begin);
                 });
}

void CpuBlobKernels::unflatten(Context& context, const char* from, const blob::Elements& to) const {
  if (to.size == 0) return;
  for_each_share(context, to.size, parts_for(context, to.size, to.width),
                 [&](int /*part*/, int64_t begin, int64_t end) {
                   spread(view_of(to.operand), to.width, begin, end - begin,
                          from + begin * to.width);
                 });
}

void CpuBlobKernels::checksum(Context& context, const blob::Elements& elements,
                              uint64_t* result) const {
  const int width = elements.width;
  const BlobTileKernels& kernels = blob_tile_kernels();
  const BlobTiles tiles(context, elements.size, width);
  const StagingBuffers buffers(context, &elements.operand, width, kBlobTileSize, tiles.parts());
  auto* sums = scratch<uint64_t>(context, tiles.count());
  tiles.for_each_with([&](int part) {
    return [&, reader = StagedReader(buffers, part)](const BlobTile& tile) mutable {
      const char* data = reader.read(view_of(elements.operand), tile.begin, tile.size);
      sums[tile.index] = kernels.checksum(data, int64_t{tile.size} * width, tile.first_page(width),
                                          elements.operand.bools);
    };
  });
  *result = std::accumulate(sums, sums + tiles.count(), uint64_t{0});
}

}  // namespace rle::cpu
