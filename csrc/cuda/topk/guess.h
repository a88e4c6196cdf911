// Guesses from a sample in which range a segment's cutoff lies.
#pragma once

#include <cmath>

#include "cuda/topk/histogram.h"

namespace rle::cuda::topk {

inline constexpr int kSampleSize = 4096;

// A block takes a segment. If there is only one segment, its search travels as the kernel's
// argument, which a CUDA graph can hold.
template <class T>
struct GuessKernel {
  static constexpr int kThreadSamples = kSampleSize / kBlockThreads;

  struct Shared {
    uint32_t counts[kCounts];
    Range range;
  };

  Workspace<T> workspace;
  Search only_search;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    Search search = workspace.segments > 1 ? workspace.searches[index] : only_search;
    if (search.histogram != nullptr) clear_counts(search.histogram);
    search.range = {0, workspace.magnitude.ceiling};
    if (search.segment.size > kSampleSize) search.range = guess(shared, search);
    search.wanted = search.segment.k;
    sync_block();
    if (thread_index() == 0) workspace.searches[index] = search;
  }

 private:
  RLE_DEVICE Range guess(Shared& shared, const Search& search) const {
    Key<T> sample[kThreadSamples];
    RLE_UNROLL
    for (int turn = 0; turn < kThreadSamples; ++turn) {
      sample[turn] =
          workspace.elements[sampled(search.segment, turn * kBlockThreads + thread_index())];
    }
    // The cutoff's rank in the sample is binomial. Four standard deviations and a few ranks more
    // miss it about once in 10^5 calls.
    const float share =
        static_cast<float>(search.segment.k) / static_cast<float>(search.segment.size);
    const float margin = 4 * std::sqrt(kSampleSize * share * (1 - share)) + 4;
    const auto upper_rank = static_cast<int>(kSampleSize * share - margin);
    const auto lower_rank = static_cast<int>(kSampleSize * share + margin) + 1;

    Range range = search.range;
    RLE_NO_UNROLL
    for (int round = 0; round < 2; ++round) {
      if (thread_index() == 0) shared.range = range;
      clear_counts(shared.counts);
      const Bins<T> bins(range);
      RLE_UNROLL
      for (const Key<T> element : sample) {
        const Key<T> magnitude = workspace.magnitude(element);
        if (bins.has(magnitude)) bins.tally(shared.counts, magnitude);
        if (magnitude > range.high) atomic_add(shared.counts + kBins, 1U);
      }
      sync_block();
      const int64_t above = shared.counts[kBins];
      const Ranking ranking([&](int bin) { return shared.counts[bin]; });
      // A rank outside the sample is not found, and leaves its end of the range open.
      ranking.find(upper_rank - above,
                   [&](int bin, int64_t /*rank*/) { shared.range.high = bins.range_of(bin).high; });
      ranking.find(lower_rank - above,
                   [&](int bin, int64_t /*rank*/) { shared.range.low = bins.range_of(bin).low; });
      sync_block();
      range = shared.range;
      sync_block();
    }
    return range;
  }

  // One element from each of kSampleSize equal parts. Its place in the part is a hash, so that no
  // period in the data can mislead the sample.
  RLE_DEVICE static int64_t sampled(const Segment& segment, uint32_t part) {
    constexpr int kFractionBits = 20;
    uint32_t hash = (part + 1) * 0x9E3779B1U;
    hash = (hash ^ hash >> 15) * 0x85EBCA6BU;
    const uint64_t fraction =
        uint64_t{part} << kFractionBits | (hash ^ hash >> 13) >> (32 - kFractionBits);
    static_assert(uint64_t{kSampleSize} << kFractionBits == uint64_t{1} << 32);
    const auto size = static_cast<uint64_t>(segment.size);
    const uint64_t place = (size >> 32) * fraction + ((size & UINT32_MAX) * fraction >> 32);
    return segment.begin + static_cast<int64_t>(place);
  }
};

}  // namespace rle::cuda::topk
