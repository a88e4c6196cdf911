// Lists, selects, sums and writes the changes of messages. See Note [Cells] in core/blob/cells.h.
#include <type_traits>

#include "cuda/blob/kernels.h"
#include "cuda/blob/located.h"
#include "cuda/blob/mask_stats.h"

namespace rle::cuda {
namespace {

struct ListCodesKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  CodeIndex codes;
  uint32_t* const* places;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    codes.visit(index, [&](int64_t item, const Indexed<CodeSteps>& steps, int tile) {
      steps.visit_any_steps(tile, [&](int step, int64_t /*start*/, int64_t end) {
        const int64_t entry = first_entry_of_lane(tile) + step;
        if (entry < steps.entries.capacity) places[item][entry] = static_cast<uint32_t>(end - 1);
      });
    });
  }
};

struct ListMarksKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  BitIndex bits;
  uint32_t* const* places;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = bits.tiling[index];
    const auto* words =
        reinterpret_cast<const uint32_t*>(bits.payloads[tile.item].bitmask + tile.begin / 8);
    uint32_t* out = places[tile.item] + bits.before(index, tile).count;
    RLE_NO_UNROLL
    for (int first = 0; first < tile.size; first += kWarpThreads * kWordBits) {
      const int start = first + lane_index() * kWordBits;
      uint32_t marks = start < tile.size ? words[start / kWordBits] : 0;
      const uint32_t through = warp_inclusive_sum(count_bits(marks));
      for (uint32_t* next = out + through - count_bits(marks); marks != 0; marks &= marks - 1)
        *next++ = static_cast<uint32_t>(tile.begin + start + lowest_bit(marks));
      out += shuffle(through, kWarpThreads - 1);
    }
  }
};

// Needs the whole warp.
RLE_DEVICE void add_lanes(blob::CellSum& total, const blob::CellSum& share) {
  const uint32_t low = warp_sum(share.low);
  const uint32_t high = warp_sum(share.high);
  if (lane_index() > 0) return;
  atomic_add(&total.low, low);
  atomic_add(&total.high, high);
}

RLE_DEVICE_TABLE blob::IndexKeys kDeviceIndexKeys = blob::kIndexKeys;

// The terms of a vector's units. `index` is that of the first in its block, and a multiple of 8.
template <class Unit>
RLE_DEVICE blob::CellSum unit_terms(const Vector& vector, uint32_t index) {
  constexpr int kKeys = kLanes<int16_t>;
  blob::CellSum sum;
  RLE_UNROLL
  for (int first = 0; first < kLanes<Unit>; first += kKeys) {
    const Vector low = load_vector(kDeviceIndexKeys.low + index + first);
    const Vector high = load_vector(kDeviceIndexKeys.high + index + first);
    RLE_UNROLL
    for (int key = 0; key < kKeys; ++key) {
      const int unit = get_lane<Unit>(vector, first + key);
      sum += {static_cast<uint32_t>(unit * get_lane<int16_t>(low, key)),
              static_cast<uint32_t>(unit * get_lane<int16_t>(high, key))};
    }
  }
  return sum;
}

// This lane's share of a stretch that `team` neighbouring lanes sum together. See Cell::sum.
template <class T>
RLE_DEVICE blob::CellSum sum_share(const blob::Cell& cell, int team, const T* first, int64_t stride,
                                   int count, uint32_t index) {
  using Unit = std::conditional_t<sizeof(T) == 1, uint8_t, int16_t>;
  constexpr int kLoads = ceil_div(blob::kBlockUnits / kLanes<Unit>, kWarpThreads);
  const int lane = lane_index() & (team - 1);
  // The elements before the first whole vector.
  const auto head = static_cast<int>(-reinterpret_cast<uintptr_t>(first) / sizeof(T) % kLanes<T>);
  const uint32_t head_index = index + head * blob::kUnits<T>;
  const bool has_vectors = stride == 1 && !cell.bools && head < count &&
                           is_vector_aligned(first + head) && head_index % kLanes<int16_t> == 0;
  const int vectors = has_vectors ? (count - head) / kLanes<T> : 0;
  blob::CellSum sum;
  RLE_NO_UNROLL
  for (int next = lane; next < vectors; next += kLoads * team) {
    Vector loaded[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int at = next + load * team;
      loaded[load] = at < vectors ? load_vector(first + head + at * kLanes<T>) : Vector{};
    }
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int at = next + load * team;
      if (at < vectors) sum += unit_terms<Unit>(loaded[load], head_index + at * kLanes<Unit>);
    }
  }
  RLE_NO_UNROLL
  for (int single = lane; single < count - vectors * kLanes<T>; single += team) {
    const int at = single < head ? single : single + vectors * kLanes<T>;
    sum += blob::term_in_block(cell.as_summed(first[at * stride]), index + at * blob::kUnits<T>);
  }
  return sum;
}

// A warp takes a tile of a cell's elements.
struct SumCellsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  static constexpr int kTileSize = 4096;
  static constexpr uint32_t kLaneBytes = 128;  // The most of a short row that one lane takes.
  WarpTiling tiling;
  const blob::Cell* cells;
  const blob::Axis* axes;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    const blob::Cell cell = cells[tile.item];
    const auto begin = static_cast<uint32_t>(tile.begin);
    add_lanes(cell.sums->all, with_width(cell.width, [&]<class T>() {
                return sum<T>(cell, begin, begin + tile.size);
              }));
  }

  // A short row would leave most of a warp idle, so the warp splits into teams that take one each.
  template <class T>
  RLE_DEVICE blob::CellSum sum(const blob::Cell& cell, uint32_t begin, uint32_t end) const {
    const uint32_t row = axes[cell.first_axis].size;
    int shift = 0;
    RLE_NO_UNROLL
    while ((1 << shift) < kWarpThreads && (cell.rank == 1 || row > kLaneBytes / sizeof(T) << shift))
      ++shift;
    const uint32_t span = (1 << shift) == kWarpThreads ? kTileSize : row;
    blob::CellSum total;
    RLE_NO_UNROLL
    for (uint32_t start = (begin / span + (lane_index() >> shift)) * span; start < end;
         start += span * (kWarpThreads >> shift)) {
      total +=
          cell.sum<T>(axes, max_of(start, begin), min_of(start + span, end),
                      [&](auto... stretch) { return sum_share(cell, 1 << shift, stretch...); });
    }
    return total;
  }
};

// A warp takes a tile of a cell's changes.
struct VisitChangesKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  static constexpr int kTileSize = 128;
  WarpTiling tiling;
  const blob::Cell* cells;
  const blob::Axis* axes;
  blob::Pass pass;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    const blob::Cell cell = cells[tile.item];
    blob::CellSums shares;
    RLE_NO_UNROLL
    for (int64_t change = tile.begin + lane_index(); change < tile.begin + tile.size;
         change += kWarpThreads) {
      const uint32_t place = cell.places[change];
      if (place >= cell.size) continue;
      const blob::Cell::Spot spot = cell.locate(axes, place);
      with_width(cell.width, [&]<class T>() { cell.visit<T>(spot, change, pass, shares); });
    }
    add_lanes(cell.sums->before, shares.before);
    add_lanes(cell.sums->after, shares.after);
  }
};

}  // namespace

void CudaBlobKernels::list_places(Context& context, std::span<const blob::Payload> /*payloads*/,
                                  const void* location, std::span<uint32_t* const> places) const {
  const auto& [bits, codes] = *static_cast<const Located*>(location);
  uint32_t* const* table = upload(context, places.data(), std::ssize(places));
  for_each_warp(context, bits.tiling.tiles, ListMarksKernel{bits, table});
  for_each_warp(context, codes.tiling.tiles, ListCodesKernel{codes, table});
}

void CudaBlobKernels::select_changes(Context& context, std::span<const blob::Selection> selections,
                                     std::span<const blob::Range> ranges,
                                     std::span<uint32_t> host_numbers, bool writes) const {
  const int64_t chunks = std::ssize(host_numbers);
  const blob::SelectChunk select{
      upload(context, selections.data(), std::ssize(selections)), std::ssize(selections),
      upload(context, ranges.data(), std::ssize(ranges)),
      writes ? upload(context, host_numbers.data(), chunks) : scratch<uint32_t>(context, chunks),
      writes};
  for_each_index(context, chunks, select);
  if (writes) return;
  wait_and_copy_to_host(context, host_numbers.data(), select.numbers,
                        static_cast<int64_t>(host_numbers.size_bytes()));
}

blob::Job CudaBlobKernels::visit_cells(Context& context, std::span<const blob::Cell> cells,
                                       std::span<const blob::Axis> axes, blob::Pass pass) const {
  if (cells.empty()) return [] {};
  const blob::Cell* device_cells = upload(context, cells.data(), std::ssize(cells));
  const blob::Axis* device_axes = upload(context, axes.data(), std::ssize(axes));
  const WarpTiling elements =
      tiling_of(context, cells, SumCellsKernel::kTileSize,
                [](const blob::Cell& cell) { return cell.sums_all ? int64_t{cell.size} : 0; });
  const WarpTiling changes = tiling_of(context, cells, VisitChangesKernel::kTileSize,
                                       [](const blob::Cell& cell) { return cell.count; });
  const blob::Job sum =
      warp_job(context, elements.tiles, SumCellsKernel{elements, device_cells, device_axes});
  const blob::Job visit = warp_job(context, changes.tiles,
                                   VisitChangesKernel{changes, device_cells, device_axes, pass});
  return [sum, visit] {
    sum();
    visit();
  };
}

}  // namespace rle::cuda
