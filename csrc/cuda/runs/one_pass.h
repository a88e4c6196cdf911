// Encodes value runs into an output of known capacity, with CUB. The pipeline reads dense input
// twice. CUB reads it once, and on wide elements with short runs that outweighs CUB's many
// instructions.
#pragma once

#include "cuda/platform_encoder.h"
#include "cuda/runs/scatter.h"

namespace rle::cuda {

template <class T>
struct StoreWithin {
  T* items;
  int64_t capacity;

  RLE_HOST_DEVICE void operator()(int64_t index, T item) const {
    if (index < capacity) items[index] = item;
  }
};

template <class T>
struct PadKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Padding<T> padding;
  MarkReport* report;  // Or null.

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t warp) const {
    const int64_t count = *padding.output.count;
    if (report != nullptr && warp == 0 && lane_index() == 0) report->count = count;
    padding.fill(count, empty_step(Coding::kRuns), warp);
  }
};

// Only the capacity hints at how many runs there are. A small input is bound by its launches, of
// which the pipeline has fewer.
inline bool suits_one_pass(const EncodeTask& task, const EncodeOutput& output) {
  const int64_t size = task.items.elements;
  return task.coding == Coding::kRuns && (task.width == 4 || task.width == 8) &&
         output.offsets == nullptr && task.ragged == nullptr && task.source->layout.contiguous() &&
         !output.wide && size <= INT32_MAX && size > 32 * kChunkSize &&
         output.capacity >= size / tuning::kOnePassOneIn;
}

template <class T>
void launch_one_pass(Context& context, const EncodeTask& task, const EncodeOutput& output,
                     MarkReport* report) {
  encode_in_one_pass(
      context, reinterpret_cast<const T*>(task.source->data), static_cast<int>(task.items.elements),
      StoreWithin<T>{static_cast<T*>(output.values), output.capacity},
      StoreWithin<int32_t>{static_cast<int32_t*>(output.steps), output.capacity}, output.count);
  const int64_t warps = Padding<T>::warps_for(output.capacity);
  for_each_warp(context, warps, PadKernel<T>{{output, warps}, report});
}

}  // namespace rle::cuda
