// Launches mask, scan, compact and scatter.
#include <bit>
#include <memory>

#include "cuda/pipeline/mask.h"
#include "cuda/runs/index.h"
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
  ScannedMarks marks;
};

// Large tiles cost less for each element, and small ones let a small input fill the device.
template <class T>
int tile_size_for(int64_t elements) {
  const int64_t even = elements / on_all_multiprocessors(tuning::kTilesPerMultiprocessor);
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(clamped<int64_t>(even, kChunkSize, kMaxTileSize<T>))));
}

// The source, the way to combine, and the sink of the scan that places ragged items.
struct RaggedScan {
  RaggedTables tables;
  int tile_shift;
  int64_t* first_tiles;  // Or null.
  MarkReport* report;    // Or null.

  RLE_DEVICE RaggedProgress operator()(int64_t item) const { return tables.read(item); }
  RLE_DEVICE RaggedProgress operator()(const RaggedProgress& a, const RaggedProgress& b) const {
    return a.then(b);
  }
  RLE_DEVICE void operator()(int64_t item, const RaggedProgress& progress) const {
    const int64_t end = tables.write(item, progress);
    if (report != nullptr && item == tables.given.items - 1) report->ragged = progress.faults;
    if (first_tiles == nullptr) return;
    if (item == 0) first_tiles[0] = 0;
    first_tiles[item + 1] = (end >> tile_shift) + item + 1;
  }
};

// Gives each item enough tiles for its slot. The tiles past the item's end are empty. The slots of
// a padded batch are all alike, so its tiles need no search.
WarpTiling ragged_tiling(Context& context, const EncodeTask& task, int tile_size,
                         MarkReport* report) {
  const Items& items = task.items;
  const bool is_even = task.ragged->given.offsets.data == nullptr && items.count > 1;
  auto* first_tiles = is_even ? nullptr : scratch<int64_t>(context, items.count + 1);
  RaggedScan steps{*task.ragged, std::countr_zero(static_cast<unsigned>(tile_size)), first_tiles,
                   report};
  const auto scan = [&] { return Scan{items.count, steps, steps, steps, RaggedProgress{}}; };
  if (Column& offsets = steps.tables.given.offsets; offsets.data != nullptr) {
    // The scan reads each offset several times, so it gets a copy.
    const CopyIntegersKernel kernel{offsets, scratch<int64_t>(context, items.count + 1)};
    offsets = {reinterpret_cast<char*>(kernel.copy)};
    launch_and_scan(context, IndexLoop<CopyIntegersKernel>{{}, kernel, items.count + 1}, scan());
  } else {
    run_scan(context, scan());
  }
  WarpTiling tiling{{items, tile_size, items.elements / tile_size + items.count, 0, first_tiles},
                    {}};
  if (is_even)
    tiling = warp_tiling(context, Items::uniform(items.count, items.common_size), tile_size);
  tiling.ends = items.ends;
  return tiling;
}

template <Predicate kPredicate, class T>
Masked mask_and_scan(Context& context, const EncodeTask& task, MarkReport* report) {
  const Items& items = task.items;
  const int tile_size = tile_size_for<T>(items.elements);
  const WarpTiling tiling = task.ragged != nullptr ? ragged_tiling(context, task, tile_size, report)
                                                   : warp_tiling(context, items, tile_size);
  const bool packed = is_packed(items, *task.tested, sizeof(T)) &&
                      (task.reference == nullptr || is_packed(items, *task.reference, sizeof(T)));
  const auto stage = [&](const Operand& operand) {
    return tensors_on_device(context, items, operand, sizeof(T), packed);
  };
  const Tensors tested = stage(*task.tested);
  const Tensors reference = task.reference != nullptr ? stage(*task.reference) : tested;
  const Records records = Records::allocate(
      context, items, task.tested == task.source && !task.numbers ? sizeof(T) : 0);
  auto* tiles = scratch<TileMarks>(context, tiling.tiles);

  ScannedMarks marks{};
  with_packing(packed, [&]<bool kPacked>() {
    using Kernel = MaskKernel<kPredicate, T, kPacked>;
    const Kernel kernel{tiling, task.selector, tested, reference, records, tiles};
    const MaskTiles<Kernel> mask{warp_tasks(tiling.tiles, kernel), report};
    marks = launch_and_scan_marks(context, mask, tiling, tiles, report);
  });
  return {tiling, tested, records, marks};
}

Masked mask_and_scan(Context& context, const EncodeTask& task, MarkReport* report) {
  Masked masked{};
  with_predicate(task.selector, [&]<Predicate kPredicate, class T>() {
    masked = mask_and_scan<kPredicate, T>(context, task, report);
  });
  return masked;
}

// `room` is how many entries may be padding.
void compact_and_scatter(Context& context, const EncodeTask& task, const Masked& masked,
                         const EncodeOutput& output, int64_t room) {
  if (output.capacity == 0 && output.count == nullptr && output.offsets == nullptr) return;
  const Tensors source = task.source == task.tested
                             ? masked.tested
                             : tensors_on_device(context, task.items, *task.source, task.width);
  const auto scatter = [&]<class T, bool kPacked, bool kBools, class Memory>() {
    const int64_t warps = Padding<T>::warps_for(max_of(room, task.items.count * kWarpThreads));
    for_each_warp(context, masked.tiling.tiles + warps,
                  ScatterKernel<T, kPacked, kBools, Memory>{masked.tiling,
                                                            source,
                                                            span_bias(task.coding),
                                                            masked.records,
                                                            masked.marks,
                                                            {output, warps}});
  };
  if (task.numbers) return scatter.operator()<uint64_t, true, false, ElementNumbers>();
  const auto of_elements = [&]<class T, bool kBools = false>() {
    with_packing(source.packed, [&]<bool kPacked>() {
      scatter.template operator()<T, kPacked, kBools, TileMemory<T, kPacked>>();
    });
  };
  if (task.source->bools) return of_elements.operator()<uint8_t, true>();
  with_width(task.width, of_elements);
}

Marks wait_for_marks(const Mailbox<MarkReport>& mailbox, const EncodeTask& task) {
  if (mailbox.place() == nullptr) return {};
  const MarkReport report = mailbox.wait();
  const Threshold& threshold = task.selector.threshold;
  return {nullptr, task.items.elements > 0 ? report.count : 0,
          threshold.on_device != nullptr ? report.threshold : threshold.value,
          task.ragged != nullptr ? report.ragged : RaggedFaults{}};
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
  compact_and_scatter(context, task, *static_cast<const Masked*>(marks.tiles), output,
                      output.capacity - marks.count);
}

// Waits last, so that the device does not idle between the steps.
Marks CudaRunKernels::encode(Context& context, const EncodeTask& task, const EncodeOutput& output,
                             bool wait) const {
  const Mailbox<MarkReport> mailbox(context, wait);
  if (!suits_one_pass(task, output)) {
    compact_and_scatter(context, task, mask_and_scan(context, task, mailbox.place()), output,
                        output.capacity);
  } else if (task.width == 4) {
    launch_one_pass<uint32_t>(context, task, output, mailbox.place());
  } else {
    launch_one_pass<uint64_t>(context, task, output, mailbox.place());
  }
  return wait_for_marks(mailbox, task);
}

}  // namespace rle::cuda
