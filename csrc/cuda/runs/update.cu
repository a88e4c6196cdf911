// Visits the kept positions of sparse entries, and no others.
#include <type_traits>

#include "cuda/runs/index.h"
#include "cuda/runs/kernels.h"

namespace rle::cuda {
namespace {

// A warp takes a tile of entries.
template <class Rule>
struct UpdateKernel {
  using T = typename Rule::Element;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  static constexpr int kLoads = lesser<int>(kLaneEntries / 2, 32 / sizeof(T));
  static constexpr bool kReadsDense = !std::is_same_v<Rule, Patch<T>>;
  static constexpr bool kWritesDense = !std::is_same_v<Rule, Gather<T>>;

  // Each entry's element, or null. They pass through here so that neighbouring lanes take
  // neighbouring entries. A gap after each lane's keeps the lanes in different banks.
  struct Shared {
    T* targets[kWarpThreads][kLaneEntries + 1];
  };
  IndexedEntries index;
  Items items;
  Operand dense;
  Rule rule;

  RLE_DEVICE void operator()(Shared& shared, int tile) const {
    const int64_t live = index.entries.live();
    if (int64_t{tile} * kEntryTileSize >= live) return;
    const StepKind kind = index.kinds[tile];
    T** targets = shared.targets[lane_index()];
    if (kind != StepKind::kAny && index.item_starts == nullptr && dense.list == nullptr &&
        dense.layout.rank == 1) {
      find_in_row(targets, tile);
    } else {
      find_anywhere(targets, tile);
    }
    sync_warp();
    apply(shared, tile);
  }

  RLE_DEVICE void find_in_row(T** targets, int tile) const {
    const int64_t start = lesser(index.tile_start(tile), items.elements);
    const LaneBorders borders = index.short_borders(tile, 0);
    const auto room = static_cast<int>(lesser<int64_t>(items.elements - start, INT32_MAX));
    const int64_t stride = dense.layout.strides[0];
    T* first = reinterpret_cast<T*>(dense.data) + start * stride;
    RLE_UNROLL
    for (int step = 0; step < kLaneEntries; ++step) {
      const int end = borders.ends.of[step];
      const bool inside =
          end <= room && end > (step > 0 ? borders.ends.of[step - 1] : borders.start);
      targets[step] = inside ? first + static_cast<uint32_t>(end - 1) * stride : nullptr;
    }
  }

  RLE_DEVICE void find_anywhere(T** targets, int tile) const {
    const Entries& entries = index.entries;
    index.visit_any_steps(tile, [&](int step, int64_t start, int64_t end) {
      const int64_t item = last_at_most(0, items.count, first_entry_of_lane(tile) + step,
                                        [&](int64_t i) { return entries.first_entry(i); });
      const int64_t position = end - index.item_start(item) - 1;
      const bool inside = start < end && position >= 0 && position < items.size(item);
      targets[step] = inside ? element_at<T>(dense.view(items, item), position) : nullptr;
    });
  }

  // No two entries share an element, so several can be loaded before the first is stored.
  RLE_DEVICE void apply(const Shared& shared, int tile) const {
    const Column& values = index.entries.values;
    const int lane = lane_index();
    RLE_NO_UNROLL
    for (int first = 0; first < kEntryTileSize; first += kLoads * kWarpThreads) {
      const auto value_of = [&](int load) -> T& {
        return values.at<T>(int64_t{tile} * kEntryTileSize + first + lane + load * kWarpThreads);
      };
      T* targets[kLoads];
      T elements[kLoads] = {};
      T loaded[kLoads] = {};
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        const int owner = (first + load * kWarpThreads) / kLaneEntries + lane / kLaneEntries;
        targets[load] = shared.targets[owner][lane % kLaneEntries];
        if (targets[load] == nullptr) continue;
        if (kReadsDense) elements[load] = *targets[load];
        if (kWritesDense) loaded[load] = value_of(load);
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (targets[load] == nullptr) continue;
        rule(elements[load], loaded[load]);
        if (kWritesDense) {
          *targets[load] = elements[load];
        } else {
          value_of(load) = loaded[load];
        }
      }
    }
  }
};

}  // namespace

void CudaRunKernels::update(Context& context, const Entries& entries, const EntryIndex& index,
                            const Items& items, const Operand& dense, const Update& update) const {
  if (items.elements == 0) return;
  const IndexedEntries indexed = with_index(entries, index);
  const Items sizes = on_device(context, items);
  const Operand elements = on_device(context, items, dense);
  with_rule(update, entries.values.dtype, [&]<class Rule>(const Rule& rule) {
    for_each_warp(context, indexed.tiles, UpdateKernel<Rule>{indexed, sizes, elements, rule});
  });
}

}  // namespace rle::cuda
