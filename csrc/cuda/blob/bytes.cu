// Copies and checksums.
#include "cuda/blob/kernels.h"
#include "cuda/blob/pages.h"

namespace rle::cuda {
namespace {

constexpr int kMostTilePages = 4;

template <class T>
struct CopyKernel {
  using Shared = StagedPage<T>;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  WarpTiling tiling;
  Tensors from;
  Tensors to;
  blob::PageSums sums;

  RLE_DEVICE void operator()(Shared& staged, int index) const {
    const WarpTile tile = tiling[index];
    for_each_page<T>(tile, [&](const WarpTile& page, int /*start*/) {
      staged.read(from, page);
      staged.write(to, page);
    });
  }

  // Valid only for a single, contiguous item.
  RLE_DEVICE Written written(int first, int last) const {
    const auto place = [&](int64_t tile) {
      return to.operand.data + min_of(tile * tiling.tile_size, tiling.items.elements) * to.width;
    };
    return {sums, place(first), place(last + 1)};
  }
};

template <class T>
struct ChecksumKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  WarpTiling tiling;
  Tensors tensors;
  const blob::PageSums* sums;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    const blob::PageSums& item_sums = sums[tile.item];
    const bool has_page = lane_index() * kPageSize<T> < tile.size;
    const uint32_t done = ballot(item_sums.done != nullptr && has_page &&
                                 item_sums.done[tile.begin / kPageSize<T> + lane_index()] != 0);
    uint64_t sum = 0;
    for_each_page<T>(tile, [&](const WarpTile& page, int start) {
      if ((done >> start / kPageSize<T> & 1) != 0) return;
      sum += checksum_page<T>(tensors, StridedTile<T>(tensors, page), page);
    });
    if (lane_index() == 0 && sum != 0) atomic_add(hold_global(item_sums.total), sum);
  }
};

}  // namespace

blob::Job CudaBlobKernels::copy(Context& context, const blob::Batch& from, const blob::Batch& to,
                                std::span<const blob::PageSums> sums) const {
  if (from.items().elements == 0) return [] {};
  return with_width(from.width(), [&]<class T>() {
    const CopyKernel<T> kernel{page_tiling<T>(context, from.items(), kMostTilePages),
                               strided_on_device(context, from), strided_on_device(context, to),
                               sums.size() == 1 ? sums[0] : blob::PageSums{}};
    return job_of(context, ThenSumPages<CopyKernel<T>>{warp_tasks(kernel.tiling.tiles, kernel),
                                                       kernel.sums.done != nullptr});
  });
}

void CudaBlobKernels::checksum(Context& context, const blob::Batch& batch,
                               std::span<const blob::PageSums> sums) const {
  if (batch.items().elements == 0) return;
  // A blob with `done` flags has few pages left to sum, so each warp looks through more pages.
  const int most_pages = sums[0].done != nullptr ? 16 : kMostTilePages;
  with_width(batch.width(), [&]<class T>() {
    const ChecksumKernel<T> kernel{page_tiling<T>(context, batch.items(), most_pages),
                                   strided_on_device(context, batch),
                                   upload(context, sums.data(), std::ssize(sums))};
    for_each_warp(context, kernel.tiling.tiles, kernel);
  });
}

}  // namespace rle::cuda
