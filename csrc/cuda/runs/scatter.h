// The scatter step of value runs and sparse runs, whose sink is an array of steps.
#pragma once

#include "core/runs/kernels.h"
#include "cuda/pipeline/scan.h"
#include "cuda/pipeline/scatter.h"

namespace rle::cuda {

template <class Integer>
struct StepSink {
  using Step = Integer;
  Step* steps;

  RLE_DEVICE StepSink from(int entry) const { return {hold_global(steps + entry)}; }
  RLE_DEVICE void set(int entry, Step step) const { steps[entry] = step; }
  RLE_DEVICE uintptr_t place() const { return reinterpret_cast<uintptr_t>(steps) / sizeof(Step); }
};

// Pads the output from the count up to the capacity. Only the device knows the count, so a fixed
// number of warps loop over that range.
template <class T>
struct Padding {
  EncodeOutput output;
  int64_t warps;

  static int64_t warps_for(int64_t entries) {
    const int64_t filling = on_all_multiprocessors(tuning::kResidentThreads / kWarpThreads);
    return clamped<int64_t>(entries / kChunkSize, 1, filling);
  }

  RLE_DEVICE void fill(int64_t count, int step, int64_t warp) const {
    RLE_NO_UNROLL
    for (int64_t entry = count - count % kWarpThreads + warp * kWarpThreads + lane_index();
         entry < output.capacity; entry += warps * kWarpThreads) {
      if (entry < count) continue;
      static_cast<T*>(output.values)[entry] = T{};
      if (output.wide) {
        static_cast<int64_t*>(output.steps)[entry] = step;
      } else {
        static_cast<int32_t*>(output.steps)[entry] = step;
      }
    }
  }
};

// Stands in for the elements of a tile, and gives their numbers.
struct ElementNumbers {
  int64_t first;

  RLE_DEVICE ElementNumbers(const Tensors& /*tensors*/, const WarpTile& tile)
      : first(tile.first + 1) {}

  RLE_DEVICE uint64_t operator[](int index) const { return first + index; }
};

// A warp takes a tile. The warps after the last tile write the padding, the count and the offsets.
template <class T, bool kPacked, bool kBools = false, class Memory = TileMemory<T, kPacked>>
struct ScatterKernel {
  using Scatter = TileScatter<T, Memory, std::conditional_t<kBools, BoolValues, SameValues>>;
  using Shared = Positions<kChunkSize>;
  static constexpr int kResidentThreads =
      tuning::resident_threads(kPacked, !kPacked && sizeof(T) >= 8 ? 80 : 40);

  WarpTiling tiling;
  Tensors source;
  int bias;  // See span_bias.
  Records records;
  ScannedMarks marks;
  Padding<T> padding;

  RLE_DEVICE void operator()(Shared& positions, int task) const {
    const EncodeOutput& output = padding.output;
    const auto tiles = static_cast<int>(tiling.tiles);
    if (task >= tiles) return finish(task - tiles);
    // The tiles that were masked last may still be in the cache.
    const int index = tiles - 1 - task;
    const RunningMarks before = marks.before(index);
    const int count = marks.count_of(index);
    if (count == 0 || before.count >= output.capacity) return;

    const WarpTile tile = tiling[index];
    // A mark in an earlier item counts as the place just before this one.
    const int64_t previous =
        max_of(before.last - int64_t{index} * tiling.tile_size, -tile.begin - 1);
    const auto fitting = static_cast<int>(min_of<int64_t>(output.capacity - before.count, count));
    const Scatter scatter{
        records.of(tiling, tile, count), {source, tile}, tile.size, fitting, previous, bias};
    T* values = static_cast<T*>(output.values) + before.count;
    if (output.wide) {
      scatter.template run<1>(
          positions, values, StepSink<int64_t>{static_cast<int64_t*>(output.steps) + before.count});
    } else {
      scatter.run(positions, values,
                  StepSink<int32_t>{static_cast<int32_t*>(output.steps) + before.count});
    }
  }

  RLE_DEVICE void finish(int64_t warp) const {
    const EncodeOutput& output = padding.output;
    const int64_t count = marks.before(tiling.tiles).count;
    if (output.count != nullptr && warp == 0 && lane_index() == 0) *output.count = count;
    padding.fill(count, -bias, warp);
    if (output.offsets == nullptr) return;
    RLE_NO_UNROLL
    for (int64_t item = warp * kWarpThreads + lane_index(); item <= tiling.items.count;
         item += padding.warps * kWarpThreads) {
      output.offsets[item] = marks.before(tiling.first_tile(item)).count;
    }
  }
};

}  // namespace rle::cuda
