// Narrows a range of magnitudes to the bin of a histogram that holds a given rank.
#pragma once

#include "cuda/topk/workspace.h"

namespace rle::cuda::topk {

inline constexpr int kBinBits = 11;
inline constexpr int kBins = 1 << kBinBits;
inline constexpr int kThreadBins = kBins / kBlockThreads;

// One more count follows the bins, for the magnitudes above them.
inline constexpr int kCounts = kBins + 1;

// Cuts a range into at most kBins bins, whose size is a power of two.
template <class T>
struct Bins {
  Key<T> low;
  Key<T> span;
  int shift;

  RLE_DEVICE explicit Bins(const Range& range)
      : low(static_cast<Key<T>>(range.low)), span(static_cast<Key<T>>(range.high - range.low)) {
    const auto upper = static_cast<uint32_t>(uint64_t{span} >> 32);
    const int top = upper != 0 ? 32 + highest_bit(upper) : highest_bit(static_cast<uint32_t>(span));
    shift = max_of(top + 1 - kBinBits, 0);
  }

  RLE_DEVICE bool has(Key<T> magnitude) const { return magnitude - low <= span; }

  RLE_DEVICE void tally(uint32_t* counts, Key<T> magnitude) const {
    atomic_add(counts + static_cast<uint32_t>((magnitude - low) >> shift), 1U);
  }

  RLE_DEVICE Range range_of(int bin) const {
    const Key<T> first = static_cast<Key<T>>(bin) << shift;
    return {uint64_t{low} + first,
            uint64_t{low} + min_of<Key<T>>(first | ((Key<T>{1} << shift) - 1), span)};
  }
};

// The whole block clears the counts. Ends in a barrier.
template <class Count>
RLE_DEVICE void clear_counts(Count* counts) {
  RLE_UNROLL
  for (int first = 0; first < kBins; first += kBlockThreads) counts[first + thread_index()] = 0;
  if (thread_index() == 0) counts[kBins] = 0;
  sync_block();
}

// A histogram as the whole block reads it, from the top bin down.
class Ranking {
 public:
  // Ends in a barrier, after which the counts may change.
  template <class CountAt>
  RLE_DEVICE explicit Ranking(const CountAt& count_at) {
    int64_t thread_total = 0;
    RLE_UNROLL
    for (int lower = 0; lower < kThreadBins; ++lower)
      thread_total += counts_[lower] = count_at(top() - lower);
    above_ = block_exclusive_scan(thread_total, int64_t{0}, Sum{}, total_);
  }

  RLE_DEVICE int64_t total() const { return total_; }

  // For a rank from 1, the greatest, to total(), one thread calls visit(bin, rank within the bin).
  template <class Visit>
  RLE_DEVICE void find(int64_t rank, const Visit& visit) const {
    int64_t left = rank - above_;
    int bin = -1;
    RLE_UNROLL
    for (int lower = 0; lower < kThreadBins; ++lower) {
      if (bin < 0 && left > 0 && left <= counts_[lower]) bin = top() - lower;
      if (bin < 0) left -= counts_[lower];
    }
    if (bin >= 0) visit(bin, left);
  }

 private:
  RLE_DEVICE static int top() { return kBins - 1 - thread_index() * kThreadBins; }

  int64_t counts_[kThreadBins];
  int64_t above_;
  int64_t total_ = 0;
};

}  // namespace rle::cuda::topk
