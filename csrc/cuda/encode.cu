// Launches mask, scan, compact and scatter.
#include "cuda/mask.h"
#include "cuda/run_kernels.h"
#include "cuda/scatter.h"

namespace rle::cuda {
namespace {

struct Report {
  int64_t count;
  double threshold;
};

// Brings a threshold on the device back with the count, so that checking it costs no second wait.
struct ReportKernel {
  const RunningMarks* running;
  int64_t tiles;
  Threshold threshold;
  Report* report;

  RLE_DEVICE void operator()(int64_t /*index*/) const {
    *report = {marks_before(running, tiles).count, threshold.load()};
  }
};

Report wait_for_report(Context& context, const RunningMarks* running, int64_t tiles,
                       const Threshold& threshold) {
  if (threshold.on_device == nullptr) {
    return {tiles > 0 ? wait_for(context, running + tiles - 1).count : 0, threshold.value};
  }
  auto* report = scratch<Report>(context, 1);
  for_each_index(context, 1, ReportKernel{running, tiles, threshold, report});
  return wait_for(context, report);
}

}  // namespace

Marks CudaRunKernels::mark(Context& context, const EncodeTask& task, bool wait) const {
  const Tiling tiling = tiling_on_device(context, task.items, kTileSize);
  uint32_t* bits = nullptr;
  const RunningMarks* running = nullptr;
  if (tiling.tiles > 0) {
    bits = scratch<uint32_t>(context, tiling.words(kWordBits));
    auto* tiles = scratch<TileMarks>(context, tiling.tiles);
    const Operand tested = on_device(context, task.items, *task.tested);
    const Operand reference =
        task.reference != nullptr ? on_device(context, task.items, *task.reference) : tested;
    with_test(task.selector, [&]<Test kTest, class T>() {
      for_each_tile(context, tiling.tiles,
                    MaskKernel<kTest, T>{tiling, task.selector, tested, reference, bits, tiles});
    });
    running = scan_tiles(context, tiles, tiling.tiles);
  }
  const Report report =
      wait ? wait_for_report(context, running, tiling.tiles, task.selector.threshold) : Report{};
  return {running, bits, report.count, report.threshold};
}

void CudaRunKernels::emit(Context& context, const EncodeTask& task, const Marks& marks,
                          const EncodeOutput& output) const {
  const Tiling tiling = tiling_on_device(context, task.items, kTileSize);
  const auto* running = static_cast<const RunningMarks*>(marks.tiles);
  const auto* bits = static_cast<const uint32_t*>(marks.bits);
  with_width(task.width, [&]<class T>() {
    if (output.capacity > 0 && tiling.tiles > 0) {
      const Operand source = on_device(context, task.items, *task.source);
      for_each_tile(context, tiling.tiles,
                    ScatterKernel<T>{tiling, source, task.coding, bits, running, output});
    }
    if (output.count != nullptr) {
      for_each_index(context, greater<int64_t>(output.capacity, 1),
                     PadKernel<T>{running, tiling.tiles, output});
    }
  });
  if (output.offsets != nullptr) {
    for_each_index(context, task.items.count + 1, OffsetsKernel{tiling, running, output.offsets});
  }
}

}  // namespace rle::cuda
