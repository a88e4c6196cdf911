// The passes that narrow each segment's range down to its cutoff, the k-th greatest magnitude.
#pragma once

#include "cuda/pipeline/compact.h"
#include "cuda/topk/histogram.h"

namespace rle::cuda::topk {

// A block takes a chunk, and counts the magnitudes in each bin of the range. The segment's last
// block then narrows the range. The first pass also makes the shortlists, which later ones read.
template <class T, bool kFirst>
struct NarrowKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(false, 64);

  union Room {
    struct {
      Pieces<T, kTileSize / 2> reaching;
      Pieces<T, kTileSize / 2> above;
    } tested;
    Positions<kTileSize / kShortlistOneIn> places;
  };

  struct Shared {
    uint32_t counts[kCounts];
    std::conditional_t<kFirst, Room, NoShared> rooms[kChunkWarps];
  };

  Workspace<T> workspace;

  RLE_DEVICE void operator()(Shared& shared, int64_t chunk) const {
    Search* search = workspace.search_of(chunk);
    if (!kFirst && search->is_done()) return;
    const Bins<T> bins(search->range);
    clear_counts(shared.counts);
    RLE_NO_UNROLL
    for (int chunk_tile = warp_index(); chunk_tile < 1 << workspace.chunk_bits;
         chunk_tile += kChunkWarps) {
      const SegmentTile tile = workspace.tile(search, (chunk << workspace.chunk_bits) + chunk_tile);
      if constexpr (kFirst) {
        if (shortlist(shared.counts, shared.rooms[warp_index()], tile, bins)) continue;
      }
      workspace.candidates_of(tile).for_each([&](int /*index*/, bool exists, Key<T> magnitude) {
        if (exists && bins.has(magnitude)) bins.tally(shared.counts, magnitude);
      });
    }
    sync_block();
    uint64_t* histogram = search->histogram;
    if (histogram != nullptr) {
      RLE_NO_UNROLL
      for (int bin = thread_index(); bin < kCounts; bin += kBlockThreads) {
        if (shared.counts[bin] > 0) atomic_add(histogram + bin, uint64_t{shared.counts[bin]});
      }
    }
    if (!arrives_last(&search->arrivals, search->chunks)) return;
    narrow(*search, bins, [&](int bin) {
      return static_cast<int64_t>(histogram != nullptr ? histogram[bin] : shared.counts[bin]);
    });
    if (histogram != nullptr) clear_counts(histogram);
  }

 private:
  template <class CountAt>
  RLE_DEVICE void narrow(Search& search, const Bins<T>& bins, const CountAt& count_at) const {
    const Range range = search.range;
    const int64_t wanted = search.wanted - count_at(kBins);
    const Ranking ranking(count_at);
    ranking.find(wanted, [&](int bin, int64_t rank) {
      search.range = bins.range_of(bin);
      search.wanted = rank;
    });
    if (!kFirst || thread_index() != 0 || (wanted > 0 && wanted <= ranking.total())) return;
    search.missed = true;
    search.range =
        wanted > 0 ? Range{0, range.low - 1} : Range{range.high + 1, workspace.magnitude.ceiling};
    if (wanted > 0) search.wanted = wanted - ranking.total();
  }

  // Accepts the elements above the range, and lists and counts the elements within it. Returns
  // false if they are too many to list, and then leaves the counting to the caller.
  RLE_DEVICE bool shortlist(uint32_t* counts, Room& room, const SegmentTile& tile,
                            const Bins<T>& bins) const {
    constexpr int kLaneWords = kTileWords / kWarpThreads;
    uint32_t within[kLaneWords];
    uint32_t lane_accepted = 0;
    uint32_t lane_candidates = 0;
    // Each lane takes words that follow each other in a half of the tile.
    RLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      sync_warp();
      test_half(room, tile, bins, half * kTileSize / 2);
      sync_warp();
      RLE_UNROLL
      for (int lane_word = 0; lane_word < kLaneWords / 2; ++lane_word) {
        const int local = lane_index() * kLaneWords / 2 + lane_word;
        const int word = half * kTileWords / 2 + local;
        const uint32_t valid =
            low_bits(tile.end - word * kWordBits) & ~low_bits(tile.begin - word * kWordBits);
        const uint32_t above = room.tested.above.word(local) & valid;
        const uint32_t inside = room.tested.reaching.word(local) & valid & ~above;
        if (word < tile.words()) workspace.accepted_words[tile.first_word() + word] = above;
        within[half * kLaneWords / 2 + lane_word] = inside;
        lane_accepted += count_bits(above);
        lane_candidates += count_bits(inside) << 16 * half;
      }
    }
    const uint32_t through = warp_inclusive_sum(lane_candidates);
    const uint32_t halves = shuffle(through, kWarpThreads - 1);
    const TileCounts tile_totals{static_cast<int32_t>(warp_sum(lane_accepted)),
                                 static_cast<int32_t>((halves & 0xFFFF) + (halves >> 16))};
    if (lane_index() == 0) {
      workspace.tile_counts[tile.index] = tile_totals;
      atomic_add(counts + kBins, static_cast<uint32_t>(tile_totals.accepted));
    }
    sync_warp();
    if (tile_totals.candidates > tile.capacity()) return false;

    RLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      auto end =
          static_cast<int>(half == 0 ? through & 0xFFFF : (halves & 0xFFFF) + (through >> 16));
      RLE_UNROLL
      for (int lane_word = kLaneWords / 2 - 1; lane_word >= 0; --lane_word) {
        const uint32_t bits = within[half * kLaneWords / 2 + lane_word];
        room.places.list(
            bits, (half * kTileWords / 2 + lane_index() * kLaneWords / 2 + lane_word) * kWordBits,
            end);
        end -= count_bits(bits);
      }
    }
    sync_warp();
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < tile_totals.candidates; slot += kWarpThreads) {
      const uint16_t place = room.places.at(slot);
      const Key<T> magnitude = workspace.magnitude(Key<T>{workspace.elements[tile.origin + place]});
      workspace.shortlisted[tile.shortlist() + slot] = static_cast<T>(magnitude);
      workspace.places[tile.shortlist() + slot] = place;
      // The test fails only if the input has changed.
      if (bins.has(magnitude)) bins.tally(counts, magnitude);
    }
    return true;
  }

  RLE_DEVICE static uint32_t low_bits(int count) {
    return count >= kWordBits ? ~0U : (1U << max_of(count, 0)) - 1;
  }

  // The pieces of places outside the tile may hold anything.
  RLE_DEVICE void test_half(Room& room, const SegmentTile& tile, const Bins<T>& bins,
                            int start) const {
    constexpr int kLoads = 4;
    constexpr int kLoadSize = kWarpThreads * kLanes<T>;
    const T* elements = hold_global(workspace.elements + tile.origin);
    const Key<T> high = bins.low + bins.span;
    const auto mask = static_cast<Key<T>>(workspace.magnitude.mask);
    // NaNs that tie are not above a range that has them.
    const Key<T> limit = high < workspace.magnitude.ceiling ? high : mask;
    const auto test = [&](int place, const Vector& vector) {
      uint32_t reaching = 0;
      uint32_t above = 0;
      if constexpr (sizeof(T) == 2) {
        reaching = test_lanes<Predicate::kAbove, T>(vector, repeated(static_cast<T>(bins.low - 1)));
        above = test_lanes<Predicate::kAbove, T>(vector, repeated(static_cast<T>(limit)));
      } else {
        RLE_UNROLL
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          const Key<T> magnitude = get_lane<T>(vector, lane) & mask;
          reaching |= magnitude >= bins.low ? 1U << lane : 0;
          above |= magnitude > limit ? 1U << lane : 0;
        }
      }
      const auto piece = static_cast<int>(static_cast<uint32_t>(place - start) / kLanes<T>);
      room.tested.reaching.set(piece, reaching);
      room.tested.above.set(piece, above);
    };

    // Vectors cover the places from `first` to `last`. Those before and after are read singly.
    const int end = min_of(tile.end, start + kTileSize / 2);
    const int first = max_of(start, tile.begin > 0 ? kLanes<T> : 0);
    const int last = end & -kLanes<T>;
    RLE_NO_UNROLL
    for (int place = first + lane_index() * kLanes<T>; place < last; place += kLoads * kLoadSize) {
      const auto place_of = [&](int load) {
        return min_of(place + load * kLoadSize, last - kLanes<T>);
      };
      Vector vectors[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load)
        vectors[load] = load_vector(elements + static_cast<uint32_t>(place_of(load)));
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        if (place + load * kLoadSize < last) test(place + load * kLoadSize, vectors[load]);
      }
    }
    const int edge = lane_index() == 0 ? start : last;
    if (lane_index() == 0 ? first == start : lane_index() > 1 || last < first || last >= end)
      return;
    Vector vector{};
    RLE_NO_UNROLL
    for (int place = edge; place < edge + kLanes<T>; ++place)
      vector = shift_in(vector, place >= tile.begin && place < end ? elements[place] : T{});
    test(edge, vector);
  }
};

}  // namespace rle::cuda::topk
