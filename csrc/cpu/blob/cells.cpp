// Lists, selects, sums and writes the changes of messages. See Note [Cells] in core/blob/cells.h.
#include <algorithm>
#include <bit>
#include <memory>

#include "cpu/blob/kernels.h"
#include "cpu/blob/located.h"
#include "cpu/blob/tiles.h"
#include "cpu/prefetch.h"
#include "cpu/runs/index.h"

namespace rle::cpu {
namespace {

using blob::Cell;
using blob::CellSum;
using blob::CellSums;
using blob::dot_with_keys;

template <class T>
CellSum sum_stretch(const T* first, int64_t stride, int count, uint32_t index, bool bools,
                    int64_t distance) {
  constexpr int kUnits = blob::kUnits<T>;
  if constexpr (sizeof(T) == 1) {
    if (bools) return dot_with_keys([=](int at) { return first[at * stride] != 0; }, count, index);
    if (stride == 1) return dot_with_keys([=](int at) { return first[at]; }, count, index);
    return dot_with_keys([=](int at) { return first[at * stride]; }, count, index);
  } else {
    const auto* units = reinterpret_cast<const int16_t*>(first);
    if (stride != 1) {
      const auto unit_at = [=](int at) {
        return units[at / kUnits * stride * kUnits + at % kUnits];
      };
      return dot_with_keys(unit_at, count * kUnits, index);
    }
    return blob_tile_kernels().sum_units(units, count * kUnits, index, distance);
  }
}

// `locate` gives the Spot of a place. `is_cold` says that the elements are not in the cache.
template <class T, class Locate>
void visit_changes(const Cell& cell, int64_t begin, int64_t end, blob::Pass pass, bool is_cold,
                   const Locate& locate, CellSums& sums) {
  constexpr int64_t kAhead = 48;
  CellSums totals = sums;
  for (int64_t change = begin; change < end; ++change) {
    if (is_cold && change + kAhead < cell.count) {
      const uint32_t later = min_of(cell.places[change + kAhead], cell.size - 1);
      __builtin_prefetch(reinterpret_cast<T*>(cell.data) + locate(later).offset, 1);
    }
    const uint32_t place = cell.places[change];
    if (place < cell.size) cell.visit<T>(locate(place), change, pass, totals);
  }
  sums = totals;
}

// A cell that is summed has tiles of elements, so that their changes are written while they are
// in the cache. Any other has tiles of changes.
constexpr int64_t kCellTileBytes = 128 << 10;
constexpr int64_t kCellTileChanges = 1024;

int64_t tiles_of(const Cell& cell) {
  return cell.sums_all ? ceil_div(int64_t{cell.size} * cell.width, kCellTileBytes)
                       : ceil_div(cell.count, kCellTileChanges);
}

template <class T>
CellSums visit_tile(const Cell cell, const blob::Axis* axes, int64_t tile, blob::Pass pass) {
  CellSums sums;
  int64_t begin = tile * kCellTileChanges;
  int64_t end = min_of(begin + kCellTileChanges, cell.count);
  if (cell.sums_all) {
    constexpr int64_t kSize = kCellTileBytes / sizeof(T);
    const auto first = static_cast<uint32_t>(tile * kSize);
    const auto last = static_cast<uint32_t>(min_of<int64_t>(first + kSize, cell.size));
    const blob::Axis* inner = axes + cell.first_axis;
    const Layout rows = cell.rank == 1
                            ? Layout{1, {cell.size}, {1}}
                            : Layout{2, {inner[0].size, inner[1].size}, {1, inner[1].stride}};
    const int64_t distance = prefetch_distance(64, rows, sizeof(T));
    sums.all = cell.sum<T>(axes, first, last, [&](auto... stretch) {
      return sum_stretch<T>(stretch..., cell.bools, distance);
    });
    const std::span places(cell.places, cell.count);
    begin = std::ranges::lower_bound(places, first) - places.begin();
    end = std::ranges::lower_bound(places, last) - places.begin();
  }
  if (const blob::Axis axis = axes[cell.first_axis]; cell.rank == 1) {
    const auto in_row = [&](uint32_t place) {
      return Cell::Spot{place * axis.stride, cell.origin + place, 0};
    };
    visit_changes<T>(cell, begin, end, pass, !cell.sums_all, in_row, sums);
  } else {
    const auto anywhere = [&](uint32_t place) { return cell.locate(axes, place); };
    visit_changes<T>(cell, begin, end, pass, !cell.sums_all, anywhere, sums);
  }
  return sums;
}

void add_atomically(CellSum& total, const CellSum& part) {
  __atomic_fetch_add(&total.low, part.low, __ATOMIC_RELAXED);
  __atomic_fetch_add(&total.high, part.high, __ATOMIC_RELAXED);
}

void list_marks(const blob::Payload& payload, uint32_t* places) {
  const auto* words = reinterpret_cast<const uint64_t*>(payload.bitmask);
  for (int64_t word = 0; word < ceil_div(payload.size, kWordBits); ++word) {
    for (uint64_t bits = words[word]; bits != 0; bits &= bits - 1)
      *places++ = static_cast<uint32_t>(word * kWordBits + std::countr_zero(bits));
  }
}

}  // namespace

void CpuBlobKernels::list_places(Context& context, std::span<const blob::Payload> payloads,
                                 const void* location, std::span<uint32_t* const> places) const {
  const auto* located = static_cast<const Located*>(location);
  std::vector<int64_t> starts{0};
  for (size_t item = 0; item < payloads.size(); ++item) {
    const blob::Payload& payload = payloads[item];
    if (payload.bitmask != nullptr) list_marks(payload, places[item]);
    starts.push_back(starts.back() + (payload.has_codes() ? payload.entries.capacity : 0));
  }
  std::vector<int64_t> table;
  const Items items{std::ssize(payloads), starts.back(), 0, starts.data()};
  const Tiling tiling = make_tiling(items, kEntryTileSize, table);
  const auto list = [&](int64_t /*index*/, const Tile& tile) {
    EntryReader reader(payloads[tile.item].entries, located[tile.item].index);
    auto next = static_cast<uint32_t>(reader.start_of(tile.begin));
    uint32_t* out = places[tile.item] + tile.begin;
    with_steps(reader.steps(tile.begin, tile.begin + tile.size), [&](const auto* gaps) {
      for (int entry = 0, size = tile.size; entry < size; ++entry) {
        next += static_cast<uint32_t>(gaps[entry]) + 1;
        out[entry] = next - 1;
      }
    });
  };
  for_each_tile(context, tiling, parts_for(context, tiling, 8), [&](int /*part*/) { return list; });
}

void CpuBlobKernels::select_changes(Context& context, std::span<const blob::Selection> selections,
                                    std::span<const blob::Range> ranges,
                                    std::span<uint32_t> host_numbers, bool writes) const {
  const blob::SelectChunk select{selections.data(), std::ssize(selections), ranges.data(),
                                 host_numbers.data(), writes};
  const int64_t chunks = std::ssize(host_numbers);
  parallel_for(context, chunks, parts_for(context, chunks, 16 * blob::Selection::kChunkSize),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 for (; begin < end; ++begin) select(begin);
               });
}

blob::Job CpuBlobKernels::visit_cells(Context& context, std::span<const Cell> cells,
                                      std::span<const blob::Axis> axes, blob::Pass pass) const {
  std::vector<int64_t> starts{0};
  int64_t bytes = 0;
  for (const Cell& cell : cells) {
    starts.push_back(starts.back() + tiles_of(cell));
    bytes += cell.sums_all ? int64_t{cell.size} * cell.width : 64 * cell.count;
  }
  const auto parts =
      static_cast<int>(clamped<int64_t>(starts.back(), 1, parts_for(context, bytes, 1)));
  return [=, &context] {
    parallel_for(context, starts.back(), parts, [&](int /*part*/, int64_t tile, int64_t end) {
      for (auto item = std::ranges::upper_bound(starts, tile) - starts.begin() - 1; tile < end;
           ++tile) {
        while (tile >= starts[item + 1]) ++item;
        const Cell& cell = cells[item];
        const CellSums sums = with_width(cell.width, [&]<class T>() {
          return visit_tile<T>(cell, axes.data(), tile - starts[item], pass);
        });
        add_atomically(cell.sums->all, sums.all);
        add_atomically(cell.sums->before, sums.before);
        add_atomically(cell.sums->after, sums.after);
      }
    });
  };
}

}  // namespace rle::cpu
