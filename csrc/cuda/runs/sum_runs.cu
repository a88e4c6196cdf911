// Sums the elements of each value run: the gradient of decoding.
#include "cuda/runs/expand.h"
#include "cuda/runs/kernels.h"

namespace rle::cuda {
namespace {

// Runs count from 1 here, which leaves 0 for the elements that no run reaches.
struct RunNumbers {
  int64_t first;

  RLE_DEVICE uint64_t operator[](int entry) const { return first + entry; }
  RLE_DEVICE RunNumbers from(int64_t entry) const { return {first + entry}; }
};

struct RunSum {
  uint64_t run;
  double sum;
};

struct SumWithinRun {
  RLE_HOST_DEVICE RunSum operator()(RunSum a, RunSum b) const {
    return {b.run, a.run == b.run ? a.sum + b.sum : b.sum};
  }
};

// A warp expands the runs' numbers over a tile, and sums by them. Partial sums meet in atomic
// additions of doubles, so their order only shows in the last bits.
struct SumRunsKernel {
  using Shared = StagedTile<uint64_t>;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);

  IndexedEntries index;
  WarpTiling tiling;
  Tensors dense;
  Dtype dtype;

  RLE_DEVICE int parts() const { return is_complex(dtype) ? 2 : 1; }

  RLE_DEVICE void add(RunSum partial, int part) const {
    // Steps that change meanwhile can give any number.
    const auto entry = static_cast<int64_t>(partial.run - 1);
    if (entry < 0 || entry >= index.entries.capacity) return;
    atomic_add(&index.entries.values.at<double>(entry * parts() + part), partial.sum);
  }

  RLE_DEVICE void operator()(Shared& runs, int task) const {
    const WarpTile tile = tiling[task];
    runs.place<Coding::kRuns>(index, tile, RunNumbers{1});
    runs.finish<Coding::kRuns>(tile.size, runs.elements);
    const TileAddresses elements(dense, tile);
    RLE_NO_UNROLL
    for (int part = 0; part < parts(); ++part) sum_part(runs, elements, tile.size, part);
  }

  RLE_DEVICE void sum_part(const Shared& runs, const TileAddresses& elements, int size,
                           int part) const {
    constexpr int kLastLane = kWarpThreads - 1;
    const int lane = lane_index();
    RunSum open{runs.elements[0], 0};  // While a run goes on, each lane sums its own share of it.
    RLE_NO_UNROLL
    for (int start = 0; start < size; start += kWarpThreads) {
      RunSum lane_sum{0, 0};
      if (start + lane < size) {
        lane_sum = {runs.elements[start + lane],
                    load_real(elements.address(start + lane), part, real_part_of(dtype))};
      }
      if (lane_sum.run == open.run) {
        open.sum += lane_sum.sum;
        lane_sum.run = 0;
      }
      if (ballot(lane_sum.run != 0) == 0) continue;

      const double closed = warp_reduce(open.sum, Sum{});
      if (lane == 0) add({open.run, closed}, part);
      lane_sum = warp_inclusive_scan(lane_sum, SumWithinRun{});
      const bool ends_run = shuffle(lane_sum.run, lane + 1) != lane_sum.run;
      if (ends_run && lane != kLastLane) add(lane_sum, part);
      open = {shuffle(lane_sum.run, kLastLane), lane == kLastLane ? lane_sum.sum : 0};
    }
    const double closed = warp_reduce(open.sum, Sum{});
    if (lane == 0) add({open.run, closed}, part);
  }
};

}  // namespace

void CudaRunKernels::sum_runs(Context& context, const Entries& entries, const EntryIndex& index,
                              const Items& items, const Operand& dense, Dtype dtype) const {
  if (items.elements == 0) return;
  const WarpTiling tiling = warp_tiling(context, items, kOutputTileSize<uint64_t>);
  const Tensors elements = tensors_on_device(context, items, dense, width_of(dtype), false);
  for_each_warp(context, tiling.tiles,
                SumRunsKernel{with_index(entries, index), tiling, elements, dtype});
}

}  // namespace rle::cuda
