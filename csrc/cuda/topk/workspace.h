// The tiles, shortlists and per-segment state that all kernels of top-k share.
#pragma once

#include "core/topk/kernels.h"
#include "cuda/launch.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda::topk {

// A warp takes a tile, and a block takes a chunk of consecutive tiles. Each segment starts a new
// chunk, so the last tiles of a chunk may be empty.
inline constexpr int kTileSize = 2048;
inline constexpr int kTileWords = kTileSize / kWordBits;
inline constexpr int kChunkTiles = kBlockThreads / kWarpThreads;
inline constexpr int kChunkSize = kChunkTiles * kTileSize;

// A tile's shortlist holds at most 1 / kShortlistOneIn of its elements. If it has more candidates,
// each later pass reads the whole tile again.
inline constexpr int kShortlistOneIn = 16;

// The progress of the radix select in one segment.
struct RadixState {
  Segment segment;
  int64_t first_chunk;
  // Null if one block takes the whole segment. The counts may pass 2^32, and doubles hold them
  // exactly, so the order of the atomic additions does not matter.
  double* histogram;
  uint64_t cutoff;  // The leading digits of the k-th greatest magnitude. The others are still 0.
  int64_t ties;     // How many of the elements with those leading digits belong to the top k.
};

struct SegmentTile {
  RadixState* state;
  int64_t index;
  int64_t begin;
  int size;

  RLE_DEVICE int64_t first_word() const { return begin / kWordBits + index; }
  RLE_DEVICE int words() const { return (size + kWordBits - 1) / kWordBits; }
  RLE_DEVICE int64_t shortlist() const { return begin / kShortlistOneIn; }
  RLE_DEVICE int capacity() const {
    return static_cast<int>((begin + size) / kShortlistOneIn - shortlist());
  }
};

// How many of a tile's elements have a first digit above the cutoff's, and how many the same.
struct alignas(8) TileCounts {
  int32_t accepted;
  int32_t candidates;
};

// Magnitudes are compared in whole registers.
template <class T>
using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// The elements of a tile that a pass must look at, in order: its shortlist, or all of them.
template <class T>
struct Candidates {
  const T* elements;
  const uint16_t* positions;  // Null if they are the whole tile.
  int count;
  int accepted;  // How many elements outside this list are known to be in the top k.
  Magnitude magnitude;

  // Calls visit(index, exists, magnitude) on every lane, so that `visit` may use ballots. Lanes
  // past the last element get false and 0.
  template <class Visit>
  RLE_DEVICE void for_each(const Visit& visit) const {
    constexpr int kLoads = 32 / sizeof(Key<T>);
    int start = 0;
    RLE_NO_UNROLL
    for (; start + kLoads * kWarpThreads <= count; start += kLoads * kWarpThreads) {
      const int first = start + lane_index();
      const T* own = hold_global(elements + first);
      Key<T> loaded[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) loaded[load] = own[load * kWarpThreads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        visit(first + load * kWarpThreads, true, magnitude(loaded[load]));
      }
    }
    RLE_NO_UNROLL
    for (; start < count; start += kWarpThreads) {
      const int index = start + lane_index();
      visit(index, index < count, index < count ? magnitude(Key<T>{elements[index]}) : Key<T>{});
    }
  }
};

// T is the unsigned integer of the elements' width.
template <class T>
struct Workspace {
  const T* elements;
  Magnitude magnitude;
  RadixState* states;
  int segments;
  T* shortlisted;
  uint16_t* positions;
  uint32_t* accepted_words;  // A bitmask of the elements that the first digit accepted.
  TileCounts* tile_counts;

  // All lanes of the warp must call this together.
  RLE_DEVICE SegmentTile tile(int64_t index) const {
    RadixState* state =
        states + warp_last_at_most(0, segments, index / kChunkTiles,
                                   [this](int later) { return states[later].first_chunk; });
    const Segment& segment = state->segment;
    const int64_t skipped = (index - state->first_chunk * kChunkTiles) * kTileSize;
    return {state, index, segment.begin + lesser(skipped, segment.size),
            static_cast<int>(clamped<int64_t>(segment.size - skipped, 0, kTileSize))};
  }

  RLE_DEVICE Candidates<T> all_of(const SegmentTile& tile) const {
    return {elements + tile.begin, nullptr, tile.size, 0, magnitude};
  }

  RLE_DEVICE Candidates<T> shortlist_of(const SegmentTile& tile) const {
    const TileCounts own = tile_counts[tile.index];
    if (own.candidates > tile.capacity()) return all_of(tile);
    return {shortlisted + tile.shortlist(), positions + tile.shortlist(), own.candidates,
            own.accepted, magnitude};
  }
};

}  // namespace rle::cuda::topk
