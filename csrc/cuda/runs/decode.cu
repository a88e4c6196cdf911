// Launches the expansion of entries into every element of a destination.
#include "cuda/runs/expand.h"
#include "cuda/runs/kernels.h"

namespace rle::cuda {

void CudaRunKernels::expand(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense) const {
  if (items.elements == 0) return;
  const IndexedEntries indexed = with_index(entries, index);
  const int width = width_of(entries.values.dtype);
  const bool packed = entries.values.stride == 1 && is_packed(items, dense, width);
  const Tensors out = tensors_on_device(context, items, dense, width, packed);
  with_width(width, [&]<class T>() {
    const WarpTiling tiling = warp_tiling(context, items, kOutputTileSize<T>);
    with_packing(packed, [&]<bool kPacked>() {
      if (entries.coding == Coding::kRuns) {
        for_each_warp(context, tiling.tiles,
                      ExpandKernel<Coding::kRuns, T, kPacked>{indexed, tiling, out});
      } else {
        for_each_warp(context, tiling.tiles,
                      ExpandKernel<Coding::kSparse, T, kPacked>{indexed, tiling, out});
      }
    });
  });
}

}  // namespace rle::cuda
