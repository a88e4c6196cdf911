// Sums the elements of each value run: the gradient of decoding.
#include "cuda/expand.h"
#include "cuda/run_kernels.h"

namespace rle::cuda {
namespace {

// Partial sums meet in atomic additions of doubles, so their order only shows in the last bits.
struct SumRunsKernel {
  using Shared = RunHeads<int64_t>;
  static constexpr int kTileElements = kOutputTileSize<int64_t>;
  static constexpr int kThreadElements = kTileElements / kBlockThreads;
  static constexpr int64_t kNoEntry = -1;

  Line line;
  Tiling tiling;
  Operand dense;
  Dtype dtype;

  RLE_DEVICE int parts() const { return is_complex(dtype) ? 2 : 1; }

  RLE_DEVICE void add(int64_t entry, int part, double sum) const {
    if (entry != kNoEntry) atomic_add(&line.entries.values.at<double>(entry * parts() + part), sum);
  }

  RLE_DEVICE void operator()(Shared& runs, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const bool one_run = runs.find(line, tile, [](int64_t entry) { return entry; }, kNoEntry) == 0;
    const View view = dense.view(tiling.items, tile.item);
    const int first = thread_index() * kThreadElements;
    const int end = lesser(first + kThreadElements, tile.size);

    for (int part = 0; part < parts(); ++part) {
      int64_t entry = first < end ? runs.value_at(first) : kNoEntry;
      double sum = 0;
      RLE_NO_UNROLL
      for (int place = first; place < end; ++place) {
        if (place > first && (runs.heads_from(place) & 1) != 0) {
          add(entry, part, sum);
          entry = runs.values[place];
          sum = 0;
        }
        const int64_t offset = view.layout->locate(view.origin + tile.begin + place).offset;
        sum += load_real(view.data, offset * parts() + part, real_part_of(dtype));
      }
      if (one_run) sum = block_reduce(sum, Sum{});
      if (!one_run || thread_index() == 0) add(entry, part, sum);
    }
  }
};

}  // namespace

void CudaRunKernels::sum_runs(Context& context, const Entries& entries, const EntryIndex& index,
                              const Items& items, const Operand& dense, Dtype dtype) const {
  if (items.elements == 0) return;
  const Tiling tiling = tiling_on_device(context, items, SumRunsKernel::kTileElements);
  for_each_tile(
      context, tiling.tiles,
      SumRunsKernel{Line(entries, index), tiling, on_device(context, items, dense), dtype});
}

}  // namespace rle::cuda
