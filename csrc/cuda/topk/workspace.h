// The tiles, shortlists and per-segment state that all kernels of top-k share.
#pragma once

#include "core/topk/kernels.h"
#include "cuda/launch.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda::topk {

// A warp takes a tile at a time, and a block a chunk of consecutive tiles. Each segment starts a
// new chunk, so the last tiles of a chunk may be empty.
inline constexpr int kTileSize = 4096;
inline constexpr int kTileWords = kTileSize / kWordBits;
inline constexpr int kChunkWarps = kBlockThreads / kWarpThreads;

// A tile's shortlist holds at most 1 / kShortlistOneIn of its elements. If it has more candidates,
// each later pass reads the whole tile again.
inline constexpr int kShortlistOneIn = 16;

// The magnitudes from `low` to `high`, both included.
struct Range {
  uint64_t low;
  uint64_t high;
};

// The progress of the search in one segment.
struct Search {
  Segment segment;
  int64_t first_chunk;
  uint32_t chunks;
  uint32_t arrivals = 0;
  uint64_t* histogram = nullptr;  // Null if one block takes the whole segment.
  Range range{};                  // Holds the cutoff. Before the first pass, it is a guess.
  int64_t wanted = 0;             // How many of the elements in the range are in the top k.
  bool missed = false;            // The guess was wrong, so the shortlists are of no use.

  RLE_DEVICE bool is_done() const { return range.low == range.high; }
};

// Tiles begin at multiples of 16 bytes, so a segment's first tile may begin before the segment
// does.
struct SegmentTile {
  Search* search;
  int64_t index;
  int64_t origin;  // The position of its place 0.
  int begin;       // The places from here to `end` belong to the segment.
  int end;

  RLE_DEVICE int size() const { return end - begin; }
  RLE_DEVICE int64_t first_word() const { return (origin + begin) / kWordBits + 2 * index; }
  RLE_DEVICE int words() const { return size() > 0 ? words_in(end) : 0; }
  RLE_DEVICE int64_t shortlist() const { return (origin + begin) / kShortlistOneIn; }
  RLE_DEVICE int capacity() const {
    return static_cast<int>((origin + end) / kShortlistOneIn - shortlist());
  }
};

// How many of a tile's elements lie above the guessed range, and how many within it.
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
  const uint16_t* places;  // Null if the candidates are the whole tile, from place `first` on.
  int first;
  int count;
  int accepted;  // How many elements outside this list are known to be in the top k.
  Magnitude magnitude;

  RLE_DEVICE uint32_t place(int index) const {
    return places != nullptr ? places[index] : first + index;
  }

  // Calls visit(index, exists, magnitude) on every lane, so that `visit` may use ballots. Lanes
  // past the last element get false and 0.
  template <class Visit>
  RLE_DEVICE void for_each(const Visit& visit) const {
    constexpr int kLoads = 4;
    RLE_NO_UNROLL
    for (int start = 0; start < count; start += kLoads * kWarpThreads) {
      const int lane_first = start + lane_index();
      Key<T> loaded[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        const int index = lane_first + load * kWarpThreads;
        loaded[load] = index < count ? elements[index] : 0;
      }
      RLE_UNROLL
      for (int load = 0; load < kLoads && start + load * kWarpThreads < count; ++load) {
        const int index = lane_first + load * kWarpThreads;
        visit(index, index < count, magnitude(loaded[load]));
      }
    }
  }
};

// T is the unsigned integer of the elements' width.
template <class T>
struct Workspace {
  const T* elements;
  Magnitude magnitude;
  Search* searches;
  int segments;
  int chunk_bits;  // A chunk has 2^chunk_bits tiles.
  T* shortlisted;
  uint16_t* places;
  uint32_t* accepted_words;  // A bitmask of the elements above the guessed range.
  TileCounts* tile_counts;

  // How many places of its first tile lie before a segment.
  RLE_HOST_DEVICE int skipped(const Segment& segment) const {
    return misalignment(elements + segment.begin) / static_cast<int>(sizeof(T));
  }

  // All lanes of the warp must call this together.
  RLE_DEVICE Search* search_of(int64_t chunk) const {
    return searches + warp_last_at_most(0, segments, chunk,
                                        [this](int later) { return searches[later].first_chunk; });
  }

  RLE_DEVICE SegmentTile tile(Search* search, int64_t index) const {
    const Segment& segment = search->segment;
    const int64_t end = segment.begin + segment.size;
    const int64_t earlier = index - (search->first_chunk << chunk_bits);
    const int before = skipped(segment);
    const int64_t origin = min_of(segment.begin - before + earlier * kTileSize, end);
    return {search, index, origin, earlier == 0 ? before : 0,
            static_cast<int>(min_of<int64_t>(end - origin, kTileSize))};
  }

  RLE_DEVICE SegmentTile tile(int64_t index) const {
    return tile(search_of(index >> chunk_bits), index);
  }

  RLE_DEVICE Candidates<T> candidates_of(const SegmentTile& tile) const {
    const TileCounts counts = tile_counts[tile.index];
    if (counts.candidates > tile.capacity() || tile.search->missed)
      return {
          elements + (tile.origin + tile.begin), nullptr, tile.begin, tile.size(), 0, magnitude};
    return {shortlisted + tile.shortlist(),
            places + tile.shortlist(),
            0,
            counts.candidates,
            counts.accepted,
            magnitude};
  }
};

}  // namespace rle::cuda::topk
