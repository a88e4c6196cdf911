// Visits the kept positions of a tile of sparse entries, and no others.
#pragma once

#include <type_traits>

#include "cuda/runs/index.h"

namespace rle::cuda {

// The address of each entry's element, or null, in shared memory. The addresses pass through here
// so that neighbouring lanes take neighbouring entries. Each call needs the whole warp. Finding the
// addresses is most of the code, and is the same for every dtype, so one kernel serves all dtypes.
class Targets {
 public:
  // Finds the targets of entries that all belong to one item, of `size` elements.
  template <class Index>
  RLE_DEVICE void find_in_item(const Index& index, int tile, const ItemView& view, int64_t size) {
    char** lane_targets = targets_[lane_index()];
    const int width = width_of(index.entries.values.dtype);
    if (index.kinds[tile] == StepKind::kAny || view.layout->rank > 1) {
      return index.visit_any_steps(tile, [&](int step, int64_t start, int64_t end) {
        lane_targets[step] =
            start < end && end <= size ? element_at(view, end - 1, width) : nullptr;
      });
    }
    const int64_t start = min_of(index.tile_start(tile), size);
    const LaneBorders borders = index.short_borders(tile, 0);
    const auto room = static_cast<uint32_t>(min_of<int64_t>(size - start, INT32_MAX));
    const int64_t stride = view.layout->strides[0] * width;
    char* first = view.data + start * stride;
    RLE_UNROLL
    for (int step = 0; step < kLaneEntries; ++step) {
      const int end = borders.ends.of[step];
      const uint32_t place = static_cast<uint32_t>(end) - 1;
      const bool inside =
          place < room && end > (step > 0 ? borders.ends.of[step - 1] : borders.start);
      lane_targets[step] = inside ? first + place * stride : nullptr;
    }
  }

  RLE_DEVICE void find_in_batch(const IndexedEntries& index, int tile, const Items& items,
                                const Operand& dense) {
    const int width = width_of(index.entries.values.dtype);
    const int64_t owned = index.entries.first_entry(items.count);  // The rest is padding.
    index.visit_any_steps(tile, [&](int step, int64_t start, int64_t end) {
      const int64_t entry = first_entry_of_lane(tile) + step;
      const int64_t item = last_at_most(0, items.count, entry,
                                        [&](int64_t i) { return index.entries.first_entry(i); });
      const int64_t position = end - index.item_starts[item] - 1;
      const bool inside =
          entry < owned && start < end && position >= 0 && position < items.size(item);
      targets_[lane_index()][step] =
          inside ? element_at(dense.view(items, item), position, width) : nullptr;
    });
  }

  // No two entries share an element, so several can be loaded before the first is stored.
  template <class Rule>
  RLE_DEVICE void apply(const Rule& rule, const Column& values, int tile) const {
    using T = typename Rule::Element;
    constexpr int kLoads = min_of<int>(kLaneEntries / 2, 32 / sizeof(T));
    constexpr bool kReadsDense = !std::is_same_v<Rule, Patch<T>>;
    constexpr bool kReadsValue = !std::is_same_v<Rule, Gather<T>>;
    constexpr bool kWritesDense = !requires { Rule::kChangesValue; };
    sync_warp();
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
        targets[load] = reinterpret_cast<T*>(targets_[owner][lane % kLaneEntries]);
        if (targets[load] == nullptr) continue;
        if (kReadsDense) elements[load] = *targets[load];
        if (kReadsValue) loaded[load] = value_of(load);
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

 private:
  char* targets_[kWarpThreads][kLaneEntries + 1];  // The gap keeps the lanes in different banks.
};

}  // namespace rle::cuda
