// The radix select: finds each segment's k-th greatest magnitude, one digit per pass.
#pragma once

#include "cuda/topk/workspace.h"

namespace rle::cuda::topk {

inline constexpr int kDigitBits = 11;
inline constexpr int kBins = 1 << kDigitBits;
inline constexpr int kThreadBins = kBins / kBlockThreads;

// The bits [shift, end) of a magnitude. The cutoff's bits from `end` up are already known.
struct Digit {
  int shift;
  int end;

  Digit next() const { return {greater(shift - kDigitBits, 0), shift}; }
};

// Finds the bin that holds the k-th greatest magnitude, and appends its number to the cutoff. It
// also clears the histogram for the next pass. All threads of the block must call this together.
template <class Count>
RLE_DEVICE void choose_digit(RadixState& state, Digit digit, Count* histogram) {
  const int64_t wanted = state.ties;
  const int highest = kBins - 1 - thread_index() * kThreadBins;
  int64_t own = 0;
  RLE_UNROLL
  for (int lower = 0; lower < kThreadBins; ++lower) {
    own += static_cast<int64_t>(histogram[highest - lower]);
  }
  int64_t total = 0;
  int64_t above = block_exclusive_scan(own, int64_t{0}, Sum{}, total);
  if (own == 0) return;
  RLE_NO_UNROLL
  for (int bin = highest; bin > highest - kThreadBins; --bin) {
    const auto count = static_cast<int64_t>(histogram[bin]);
    histogram[bin] = 0;
    if (above < wanted && wanted <= above + count) {
      state.cutoff += static_cast<uint64_t>(bin) << digit.shift;
      state.ties = wanted - above;
    }
    above += count;
  }
}

enum class Pass : uint8_t { kFirst, kSecond, kLater };

// Builds the histogram of one digit, over the elements whose higher digits match the cutoff's.
template <class T, Pass kPass>
struct CountDigitsKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(true, sizeof(T) == 8 ? 48 : 40);
  struct Shared {
    uint32_t counts[kBins];
    uint32_t accepted_words[kChunkTiles][kTileWords];
  };
  Workspace<T> workspace;
  Digit digit;

  RLE_DEVICE void operator()(Shared& shared, int64_t chunk) const {
    RLE_UNROLL
    for (int first = 0; first < kBins; first += kBlockThreads) {
      shared.counts[first + thread_index()] = 0;
    }
    const SegmentTile tile = workspace.tile(chunk * kChunkTiles + warp_index());
    sync_block();
    count(shared, tile);
    sync_block();
    double* histogram = tile.state->histogram;
    if (histogram == nullptr) return choose_digit(*tile.state, digit, shared.counts);
    histogram = hold_global(histogram + thread_index());
    RLE_UNROLL
    for (int first = 0; first < kBins; first += kBlockThreads) {
      const uint32_t own = shared.counts[first + thread_index()];
      if (own > 0) atomic_add(histogram + first, own);
    }
  }

  RLE_DEVICE void count(Shared& shared, const SegmentTile& tile) const {
    if constexpr (kPass == Pass::kFirst) {
      workspace.all_of(tile).for_each([&](int /*index*/, bool exists, Key<T> magnitude) {
        if (exists) tally(shared, magnitude);
      });
    } else if constexpr (kPass == Pass::kSecond) {
      count_and_shortlist(shared, tile);
    } else {
      const auto cutoff = static_cast<Key<T>>(tile.state->cutoff);
      workspace.shortlist_of(tile).for_each([&](int /*index*/, bool exists, Key<T> magnitude) {
        if (exists && magnitude - cutoff < Key<T>{1} << digit.end)
          tally(shared, magnitude - cutoff);
      });
    }
  }

  // `low_bits` is a magnitude without the digits that it shares with the cutoff.
  RLE_DEVICE void tally(Shared& shared, Key<T> low_bits) const {
    atomic_add(&shared.counts[static_cast<uint32_t>(low_bits >> digit.shift)], 1U);
  }

  RLE_DEVICE void count_and_shortlist(Shared& shared, const SegmentTile& tile) const {
    const auto cutoff = static_cast<Key<T>>(tile.state->cutoff);
    const Key<T> range = Key<T>{1} << digit.end;
    uint32_t* words = hold_shared(shared.accepted_words[warp_index()]);
    T* shortlisted = hold_global(workspace.shortlisted + tile.shortlist());
    uint16_t* positions = hold_global(workspace.positions + tile.shortlist());
    const int capacity = tile.capacity();
    int listed = 0;
    workspace.all_of(tile).for_each([&](int index, bool exists, Key<T> magnitude) {
      const uint32_t word = ballot(magnitude > cutoff + (range - 1));
      if (lane_index() == 0) *words = word;
      ++words;
      const bool is_candidate = exists && magnitude - cutoff < range;
      const uint32_t lanes = ballot(is_candidate);
      if (lanes == 0) return;
      const int slot = listed + count_earlier_lanes(lanes);
      listed += count_bits(lanes);
      if (is_candidate) tally(shared, magnitude - cutoff);
      if (!is_candidate || slot >= capacity) return;
      shortlisted[slot] = static_cast<T>(magnitude);
      positions[slot] = static_cast<uint16_t>(index);
    });
    sync_warp();
    uint32_t own = 0;
    RLE_UNROLL
    for (int first = 0; first < kTileWords; first += kWarpThreads) {
      if (first + lane_index() >= tile.words()) break;
      const uint32_t word = shared.accepted_words[warp_index()][first + lane_index()];
      workspace.accepted_words[tile.first_word() + first + lane_index()] = word;
      own += count_bits(word);
    }
    const TileCounts tile_counts{static_cast<int32_t>(warp_sum(own)), listed};
    if (lane_index() == 0) workspace.tile_counts[tile.index] = tile_counts;
  }
};

// A block for each segment whose histogram several blocks have added to.
struct ChooseDigitKernel {
  using Shared = NoShared;
  RadixState* states;
  Digit digit;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t segment) const {
    RadixState& state = states[segment];
    if (state.histogram != nullptr) choose_digit(state, digit, state.histogram);
  }
};

}  // namespace rle::cuda::topk
