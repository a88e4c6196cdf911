// Copies and checksums.
#include "cuda/blob/kernels.h"
#include "cuda/blob/tiles.h"

namespace rle::cuda {
namespace {

template <class T>
struct CopyKernel {
  using Shared = NoShared;
  Tiling tiling;
  Operand from;
  Operand to;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const TileView<T> source(from, tiling.items, tile);
    const TileView<T> target(to, tiling.items, tile);
    for (int first = thread_index() * kLanes<T>; first < tile.size; first += kPageElements<T>) {
      target.store(first, source.values(first));
    }
  }
};

void copy_elements(Context& context, const blob::Elements& from, const Operand& to) {
  const Tiling tiling = tiling_of(context, from);
  with_width(from.width, [&]<class T>() {
    for_each_tile(context, tiling.tiles, CopyKernel<T>{tiling, from.operand, to});
  });
}

template <class T>
struct ChecksumKernel {
  using Shared = NoShared;
  Tiling tiling;
  Operand operand;
  uint64_t* sums;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const TileView<T> elements(operand, tiling.items, tile);
    uint64_t sum = 0;
    for (int start = 0; start < tile.size; start += kPageElements<T>) {
      sum += page_term_of<T>(tile, start, elements.values(start + thread_index() * kLanes<T>));
    }
    if (thread_index() == 0) sums[index] = sum;
  }
};

struct CopyWordKernel {
  const uint64_t* from;
  uint64_t* to;

  RLE_DEVICE void operator()(int64_t /*index*/) const { *to = *from; }
};

}  // namespace

void CudaBlobKernels::fetch(Context& context, void* host, const void* device, int64_t bytes) const {
  wait_and_copy_to_host(context, host, device, bytes);
}

void CudaBlobKernels::store(Context& context, void* device, const void* host, int64_t bytes) const {
  copy_to_device(context, device, host, bytes);
}

void CudaBlobKernels::flatten(Context& context, const blob::Elements& from, char* to) const {
  copy_elements(context, from, blob::flat_operand(to, from.size));
}

void CudaBlobKernels::unflatten(Context& context, const char* from,
                                const blob::Elements& to) const {
  copy_elements(context, {blob::flat_operand(from, to.size), to.size, to.width}, to.operand);
}

void CudaBlobKernels::checksum(Context& context, const blob::Elements& elements,
                               uint64_t* result) const {
  const Tiling tiling = tiling_of(context, elements);
  if (tiling.tiles == 0) return fill_bytes(context, result, 0, sizeof(uint64_t));
  auto* sums = scratch<uint64_t>(context, tiling.tiles);
  with_width(elements.width, [&]<class T>() {
    for_each_tile(context, tiling.tiles, ChecksumKernel<T>{tiling, elements.operand, sums});
  });
  const uint64_t* total = running_sums(context, sums, tiling.tiles) + tiling.tiles - 1;
  for_each_index(context, 1, CopyWordKernel{total, result});
}

}  // namespace rle::cuda
