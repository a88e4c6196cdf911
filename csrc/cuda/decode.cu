// Launches the expansion of entries into every element of a destination.
#include "cuda/expand.h"
#include "cuda/run_kernels.h"

namespace rle::cuda {

void CudaRunKernels::expand(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense) const {
  if (items.elements == 0) return;
  const Line line(entries, index);
  const Operand out = on_device(context, items, dense);
  with_width(width_of(entries.values.dtype), [&]<class T>() {
    const Tiling tiling = tiling_on_device(context, items, kOutputTileSize<T>);
    if (entries.coding == Coding::kRuns) {
      for_each_tile(context, tiling.tiles, ExpandRunsKernel<T>{line, tiling, out});
    } else {
      for_each_tile(context, tiling.tiles, ExpandSparseKernel<T>{line, tiling, out});
    }
  });
}

}  // namespace rle::cuda
