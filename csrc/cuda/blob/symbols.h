// How a warp shares out the symbols of a chunk. See Note [rANS] in core/blob/rans.h.
#pragma once

#include "core/blob/rans.h"
#include "cuda/launch.h"

namespace rle::cuda {

namespace rans = blob::rans;

// The eight symbols of this thread's byte of the map.
struct LaneSymbols {
  uint32_t map;
  uint64_t codes;  // The weight code of each symbol that occurs, a byte each.
  rans::Tally before;
  rans::Tally all;

  RLE_DEVICE LaneSymbols(uint32_t lane_map, uint64_t lane_codes)
      : map(lane_map), codes(lane_codes) {
    rans::Tally lane_tally{static_cast<uint32_t>(count_bits(map)), 0};
    RLE_NO_UNROLL
    for (uint64_t rest = codes; rest != 0; rest >>= 8)
      lane_tally.weight += rans::weight_of(rest & 0xFF);
    const rans::Tally through{warp_inclusive_sum(lane_tally.symbols),
                              warp_inclusive_sum(lane_tally.weight)};
    before = {through.symbols - lane_tally.symbols, through.weight - lane_tally.weight};
    all = {shuffle(through.symbols, kWarpThreads - 1), shuffle(through.weight, kWarpThreads - 1)};
  }

  // Calls visit(symbol, its rank among all, its range).
  template <class Visit>
  RLE_DEVICE void for_each_range(const Visit& visit) const {
    rans::Tally first = before;
    uint32_t start = all.slots_of(first);
    uint64_t rest = codes;
    RLE_NO_UNROLL
    for (uint32_t bits = map; bits != 0; bits &= bits - 1, rest >>= 8) {
      first = first + rans::Tally{1, rans::weight_of(rest & 0xFF)};
      const uint32_t end = all.slots_of(first);
      visit(8 * lane_index() + lowest_bit(bits), first.symbols - 1,
            rans::Range{start, end - start});
      start = end;
    }
  }
};

}  // namespace rle::cuda
