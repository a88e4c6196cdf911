// Launches mask, scan, compact and scatter.
#include <bit>
#include <memory>

#include "cuda/pipeline/mask.h"
#include "cuda/runs/kernels.h"
#include "cuda/runs/one_pass.h"
#include "cuda/runs/scatter.h"

namespace rle::cuda {
namespace {

// What the scatter step needs to know of the mask step.
struct Masked {
  WarpTiling tiling;
  Tensors tested;
  Records records;
  const RunningMarks* running;
};

// Large tiles cost less for each element, and small ones let a small input fill the device.
template <class T>
int tile_size_for(int64_t elements) {
  const int64_t even = elements / on_all_multiprocessors(tuning::kTilesPerMultiprocessor);
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(clamped<int64_t>(even, kChunkSize, kMaxTileSize<T>))));
}

// Gives each ragged item enough tiles for its slot, without a scan. Those past its end are empty.
struct RaggedTilesKernel {
  const int64_t* starts;
  int tile_size;
  int64_t* first_tiles;

  RLE_DEVICE void operator()(int64_t item) const {
    first_tiles[item] = item > 0 ? starts[item] / tile_size + item : 0;
  }
};

WarpTiling ragged_tiling(Context& context, const Items& items, int tile_size) {
  auto* first_tiles = scratch<int64_t>(context, items.count + 1);
  for_each_index(context, items.count + 1, RaggedTilesKernel{items.starts, tile_size, first_tiles});
  return {
      {items, tile_size, items.elements / tile_size + items.count, 0, first_tiles}, {}, items.ends};
}

template <Predicate kPredicate, class T>
Masked mask_and_scan(Context& context, const EncodeTask& task, MarkReport* report) {
  const Items& items = task.items;
  const int tile_size = tile_size_for<T>(items.elements);
  const WarpTiling tiling = items.ends != nullptr ? ragged_tiling(context, items, tile_size)
                                                  : warp_tiling(context, items, tile_size);
  const bool packed = is_packed(items, *task.tested, sizeof(T)) &&
                      (task.reference == nullptr || is_packed(items, *task.reference, sizeof(T)));
  const auto stage = [&](const Operand& operand) {
    return tensors_on_device(context, items, operand, sizeof(T), packed);
  };
  const Tensors tested = stage(*task.tested);
  const Tensors reference = task.reference != nullptr ? stage(*task.reference) : tested;
  const Records records =
      Records::allocate(context, items, task.tested == task.source ? sizeof(T) : 0);
  auto* tiles = scratch<TileMarks>(context, tiling.tiles);
  auto* running = scratch<RunningMarks>(context, tiling.tiles);

  const MarkScan scan{
      tiling.tiles, {tiles, tiling.tile_size}, {}, {running, tiling.tiles - 1, report}};
  with_packing(packed, [&]<bool kPacked>() {
    using Kernel = MaskKernel<kPredicate, T, kPacked>;
    const Kernel kernel{tiling, task.selector, tested, reference, records, tiles};
    const MaskLoop<Kernel> loop{warp_tasks(tiling.tiles, kernel), scan};
    launch(context, scan.fits_one_block() ? 1 : loop.blocks(), loop);
  });
  if (!scan.fits_one_block()) scan.run(context);
  return {tiling, tested, records, running};
}

Masked mask_and_scan(Context& context, const EncodeTask& task, MarkReport* report) {
  Masked masked{};
  with_predicate(task.selector, [&]<Predicate kPredicate, class T>() {
    masked = mask_and_scan<kPredicate, T>(context, task, report);
  });
  return masked;
}

void compact_and_scatter(Context& context, const EncodeTask& task, const Masked& masked,
                         const EncodeOutput& output) {
  if (output.capacity == 0 && output.count == nullptr && output.offsets == nullptr) return;
  const Tensors source = task.source == task.tested
                             ? masked.tested
                             : tensors_on_device(context, task.items, *task.source, task.width);
  const auto scatter = [&]<class T, bool kBools = false>() {
    const int64_t padded = output.count != nullptr ? output.capacity : 0;
    const int64_t warps = Padding<T>::warps_for(greater(padded, task.items.count * kWarpThreads));
    with_packing(source.packed, [&]<bool kPacked>() {
      for_each_warp(context, masked.tiling.tiles + warps,
                    ScatterKernel<T, kPacked, kBools>{masked.tiling,
                                                      source,
                                                      span_bias(task.coding),
                                                      masked.records,
                                                      masked.running,
                                                      {output, warps}});
    });
  };
  if (task.source->bools) return scatter.operator()<uint8_t, true>();
  with_width(task.width, scatter);
}

Marks wait_for_marks(const Mailbox<MarkReport>& mailbox, const EncodeTask& task) {
  if (mailbox.place() == nullptr) return {};
  const MarkReport report = mailbox.wait();
  const Threshold& threshold = task.selector.threshold;
  return {nullptr, task.items.elements > 0 ? report.count : 0,
          threshold.on_device != nullptr ? report.threshold : threshold.value};
}

}  // namespace

Marks CudaRunKernels::mark(Context& context, const EncodeTask& task, bool wait) const {
  const Mailbox<MarkReport> mailbox(context, wait);
  const auto masked = std::make_shared<Masked>(mask_and_scan(context, task, mailbox.place()));
  context.keep(masked);
  Marks marks = wait_for_marks(mailbox, task);
  marks.tiles = masked.get();
  return marks;
}

void CudaRunKernels::emit(Context& context, const EncodeTask& task, const Marks& marks,
                          const EncodeOutput& output) const {
  compact_and_scatter(context, task, *static_cast<const Masked*>(marks.tiles), output);
}

// Waits last, so that the device does not idle between the steps.
Marks CudaRunKernels::encode(Context& context, const EncodeTask& task, const EncodeOutput& output,
                             bool wait) const {
  const Mailbox<MarkReport> mailbox(context, wait);
  if (!suits_one_pass(task, output)) {
    compact_and_scatter(context, task, mask_and_scan(context, task, mailbox.place()), output);
  } else if (task.width == 4) {
    launch_one_pass<uint32_t>(context, task, output, mailbox.place());
  } else {
    launch_one_pass<uint64_t>(context, task, output, mailbox.place());
  }
  return wait_for_marks(mailbox, task);
}

}  // namespace rle::cuda
