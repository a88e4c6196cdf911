// Once the cutoff is known, these kernels count each tile's elements in the top k, and list their
// positions.
#pragma once

#include "cuda/pipeline/compact.h"
#include "cuda/scan.h"
#include "cuda/topk/workspace.h"

namespace rle::cuda::topk {

// How many elements are above the cutoff, and how many are tied with it.
struct alignas(Vector) Counts {
  int64_t above;
  int64_t tied;
};

RLE_HOST_DEVICE Counts operator+(Counts a, Counts b) {
  return {a.above + b.above, a.tied + b.tied};
}

template <class T>
struct CountSelectedKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Workspace<T> workspace;
  Counts* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const SegmentTile tile = workspace.tile(index);
    const auto cutoff = static_cast<Key<T>>(tile.search->range.low);
    uint32_t above = 0;
    uint32_t tied = 0;
    const Candidates<T> candidates = workspace.candidates_of(tile);
    candidates.for_each([&](int /*index*/, bool exists, Key<T> magnitude) {
      above += magnitude > cutoff ? 1 : 0;
      tied += exists && magnitude == cutoff ? 1 : 0;
    });
    const Counts total{candidates.accepted + warp_sum(above), warp_sum(tied)};
    if (lane_index() == 0) counts[index] = total;
  }
};

// A warp for each tile writes the positions of its elements that are in the top k.
template <class T>
struct ListSelectedKernel {
  static constexpr int kLaneWords = kTileWords / kWarpThreads;
  static constexpr int kListed = kWarpThreads * kWordBits;
  static constexpr int kResidentThreads = tuning::resident_threads(sizeof(T) < 8);

  struct Shared {
    alignas(Vector) uint32_t words[kTileWords];
    Positions<kListed> places;
    // The tile's begin. Only a raced input needs it late, so it is kept out of registers.
    int begin;
  };

  Workspace<T> workspace;
  const Counts* running;
  int64_t* positions;

  RLE_DEVICE Counts before(int64_t tile) const {
    return tile > 0 ? running[tile - 1] : Counts{0, 0};
  }

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const SegmentTile tile = workspace.tile(index);
    const Search& search = *tile.search;
    const Counts start = before(search.first_chunk << workspace.chunk_bits);
    // If the input changed between the kernels, more or fewer than k may be selected. The surplus
    // is then dropped from the end, or the segment's last elements make up the shortfall. See
    // Note [Raced inputs].
    const Segment& segment = search.segment;
    const auto selected_before = [&](Counts counts, int place) {
      const int64_t selected =
          counts.above - start.above + min_of(counts.tied - start.tied, search.wanted);
      const int64_t later = segment.begin + segment.size - (tile.origin + place);
      return clamped(selected, segment.k - later, segment.k);
    };
    const Counts earlier = before(index);
    const int64_t first = selected_before(earlier, tile.begin);
    const int64_t end = selected_before(running[index], tile.end);
    if (end <= first) return;

    if (lane_index() == 0) shared.begin = tile.begin;
    const int64_t ties = search.wanted - (earlier.tied - start.tied);
    build_bitmask(shared.words, tile, static_cast<int>(clamped<int64_t>(ties, 0, kTileSize)));
    int64_t* next = positions + segment.first_output + first;
    auto left = static_cast<int>(end - first);
    const auto write = [&](int listed) {
      const int count = min_of(listed, left);
      RLE_NO_UNROLL
      for (int slot = lane_index(); slot < count; slot += kWarpThreads)
        next[slot] = tile.origin + shared.places.at(slot);
      sync_warp();
      next += count;
      left -= count;
    };

    // Most tiles have so few selected elements that one scan places them all.
    static_assert(kLaneWords == kLanes<uint32_t>);
    const Vector lane_words = load_vector(shared.words + lane_index() * kLaneWords);
    uint32_t count = 0;
    RLE_UNROLL
    for (const uint32_t word : lane_words.words) count += count_bits(word);
    auto through = static_cast<int>(warp_inclusive_sum(count));
    const int total = shuffle(through, kWarpThreads - 1);
    if (total < left) {  // The input has changed, and any distinct places will do.
      RLE_NO_UNROLL
      for (int slot = lane_index(); slot < left; slot += kWarpThreads)
        next[slot] = tile.origin + shared.begin + slot;
      return;
    }
    if (total <= kListed) {
      RLE_UNROLL
      for (int word = kLaneWords - 1; word >= 0; --word) {
        shared.places.list(lane_words.words[word], (lane_index() * kLaneWords + word) * kWordBits,
                           through);
        through -= count_bits(lane_words.words[word]);
      }
      sync_warp();
      return write(total);
    }
    RLE_NO_UNROLL
    for (int word = lane_index(); word < kTileWords; word += kWarpThreads)
      write(shared.places.list_warp(shared.words[word], word * kWordBits));
  }

  // Builds the tile's bitmask: the elements accepted before, the candidates above the cutoff, and
  // the first `ties` candidates that equal it.
  RLE_DEVICE void build_bitmask(uint32_t* words, const SegmentTile& tile, int ties) const {
    const Candidates<T> candidates = workspace.candidates_of(tile);
    const int accepted_words = candidates.accepted > 0 ? tile.words() : 0;
    RLE_UNROLL
    for (int first = 0; first < kTileWords; first += kWarpThreads) {
      const int word = first + lane_index();
      words[word] = word < accepted_words ? workspace.accepted_words[tile.first_word() + word] : 0;
    }
    sync_warp();
    const auto cutoff = static_cast<Key<T>>(tile.search->range.low);
    candidates.for_each([&](int index, bool exists, Key<T> magnitude) {
      bool selected = magnitude > cutoff;
      if (ties > 0) {
        const bool tied = exists && magnitude == cutoff;
        const uint32_t lanes = ballot(tied);
        selected = selected || (tied && count_earlier_lanes(lanes) < ties);
        ties -= count_bits(lanes);
      }
      if (!selected) return;
      const uint32_t place = candidates.place(index);
      atomic_or(words + place / kWordBits, 1U << place % kWordBits);
    });
    sync_warp();
  }
};

}  // namespace rle::cuda::topk
