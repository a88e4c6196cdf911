// Finds the greatest magnitudes. Histograms settle the least winning magnitude of every segment, a
// digit at a time from the top. Then mask, scan and compact list the winners.
//
// Only the first two digits read the input. The second also masks the sure winners, and leaves each
// tile a shortlist of the elements that the first digit did not select_segment. Later steps read
// that.
#include <algorithm>
#include <vector>

#include "cuda/launch.h"
#include "cuda/pipeline/compact.h"
#include "cuda/topk/kernels.h"

namespace rle::cuda {
namespace {

// A warp takes a tile, and a block takes a span of tiles within one segment.
constexpr int kTileSize = 2048;
constexpr int kTileWords = kTileSize / kWordBits;
constexpr int kSpanTiles = kBlockThreads / kWarpThreads;
constexpr int kSpanSize = kSpanTiles * kTileSize;

constexpr int kDigitBits = 11;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kThreadDigits = kDigits / kBlockThreads;

// A shortlist has room for one element in so many. A tile with more is read again.
constexpr int kShortlistOneIn = 16;

struct RadixState {
  Segment segment;
  int64_t first_span;
  double* histogram;  // Null if one block takes the segment. Whole numbers add up in any order.
  uint64_t cutoff;    // The digits settled so far of the least winning magnitude.
  int64_t ties;       // How many of the elements that share those digits win.
};

// The bits of a magnitude from `shift` up to those that are settled.
struct Digit {
  int shift;
  int settled;

  Digit next() const { return {greater(shift - kDigitBits, 0), shift}; }
};

struct SegmentTile {
  RadixState* state;
  int64_t index;
  int64_t begin;
  int size;

  RLE_DEVICE int64_t first_word() const { return begin / kWordBits + index; }
  RLE_DEVICE int words() const { return (size + kWordBits - 1) / kWordBits; }
  RLE_DEVICE int64_t shortlist() const { return begin / kShortlistOneIn; }
  RLE_DEVICE int room() const {
    return static_cast<int>((begin + size) / kShortlistOneIn - shortlist());
  }
};

// What the first digit made of a tile's elements.
struct alignas(8) TileCounts {
  int32_t sure;
  int32_t undecided;
};

// The elements of a tile that are undecided, in order.
template <class T>
struct Candidates {
  const T* elements;
  const uint16_t* positions;  // Null if they are the whole tile.
  int count;
  int sure;  // How many others win.

  // Calls visit(index, exists, magnitude) with the whole warp. Past the last, magnitudes are 0.
  template <class Visit>
  RLE_DEVICE void for_each(const Visit& visit) const {
    constexpr int kLoads = 32 / sizeof(T);
    int start = 0;
    RLE_NO_UNROLL
    for (; start + kLoads * kWarpThreads <= count; start += kLoads * kWarpThreads) {
      const int first = start + lane_index();
      const T* own = hold_global(elements + first);
      T loaded[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) loaded[load] = own[load * kWarpThreads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        visit(first + load * kWarpThreads, true, magnitude_bits(loaded[load]));
      }
    }
    RLE_NO_UNROLL
    for (; start < count; start += kWarpThreads) {
      const int index = start + lane_index();
      visit(index, index < count, index < count ? magnitude_bits(elements[index]) : T{});
    }
  }
};

template <class T>
struct Workspace {
  const T* elements;
  RadixState* states;
  int segments;
  T* shortlisted;
  uint16_t* positions;
  uint32_t* sure_words;
  TileCounts* tile_counts;

  // Needs the whole warp.
  RLE_DEVICE SegmentTile tile(int64_t index) const {
    RadixState* state =
        states + warp_last_at_most(0, segments, index / kSpanTiles,
                                   [this](int later) { return states[later].first_span; });
    const Segment& segment = state->segment;
    const int64_t skipped = (index - state->first_span * kSpanTiles) * kTileSize;
    return {state, index, segment.begin + lesser(skipped, segment.size),
            static_cast<int>(clamped<int64_t>(segment.size - skipped, 0, kTileSize))};
  }

  RLE_DEVICE Candidates<T> all_of(const SegmentTile& tile) const {
    return {elements + tile.begin, nullptr, tile.size, 0};
  }

  RLE_DEVICE Candidates<T> shortlist_of(const SegmentTile& tile) const {
    const TileCounts own = tile_counts[tile.index];
    if (own.undecided > tile.room()) return all_of(tile);
    return {shortlisted + tile.shortlist(), positions + tile.shortlist(), own.undecided, own.sure};
  }
};

// The whole block settles a digit, and clears the counts of its values.
template <class Count>
RLE_DEVICE void settle(RadixState& state, Digit digit, Count* histogram) {
  const int64_t wanted = state.ties;
  const int highest = kDigits - 1 - thread_index() * kThreadDigits;
  int64_t own = 0;
  RLE_UNROLL
  for (int lower = 0; lower < kThreadDigits; ++lower) {
    own += static_cast<int64_t>(histogram[highest - lower]);
  }
  int64_t total = 0;
  int64_t above = block_exclusive_scan(own, int64_t{0}, Sum{}, total);
  if (own == 0) return;
  RLE_NO_UNROLL
  for (int value = highest; value > highest - kThreadDigits; --value) {
    const auto count = static_cast<int64_t>(histogram[value]);
    histogram[value] = 0;
    if (above < wanted && wanted <= above + count) {
      state.cutoff += static_cast<uint64_t>(value) << digit.shift;
      state.ties = wanted - above;
    }
    above += count;
  }
}

enum class Round : uint8_t { kFirst, kSecond, kLater };

// Counts the values of a digit, among the elements that match the cutoff above it.
template <class T, Round kRound>
struct CountDigitsKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(true, sizeof(T) == 8 ? 48 : 40);
  struct Shared {
    uint32_t counts[kDigits];
    uint32_t sure_words[kSpanTiles][kTileWords];
  };
  Workspace<T> workspace;
  Digit digit;

  RLE_DEVICE void operator()(Shared& shared, int64_t span) const {
    RLE_UNROLL
    for (int first = 0; first < kDigits; first += kBlockThreads) {
      shared.counts[first + thread_index()] = 0;
    }
    const SegmentTile tile = workspace.tile(span * kSpanTiles + warp_index());
    sync_block();
    count(shared, tile);
    sync_block();
    double* histogram = tile.state->histogram;
    if (histogram == nullptr) return settle(*tile.state, digit, shared.counts);
    histogram = hold_global(histogram + thread_index());
    RLE_UNROLL
    for (int first = 0; first < kDigits; first += kBlockThreads) {
      const uint32_t own = shared.counts[first + thread_index()];
      if (own > 0) atomic_add(histogram + first, own);
    }
  }

  RLE_DEVICE void count(Shared& shared, const SegmentTile& tile) const {
    if constexpr (kRound == Round::kFirst) {
      workspace.all_of(tile).for_each([&](int /*index*/, bool exists, T magnitude) {
        if (exists) tally(shared, magnitude);
      });
    } else if constexpr (kRound == Round::kSecond) {
      count_and_shortlist(shared, tile);
    } else {
      const auto cutoff = static_cast<T>(tile.state->cutoff);
      workspace.shortlist_of(tile).for_each([&](int /*index*/, bool exists, T magnitude) {
        if (exists && magnitude - cutoff < T{1} << digit.settled) tally(shared, magnitude - cutoff);
      });
    }
  }

  RLE_DEVICE void tally(Shared& shared, T excess) const {
    atomic_add(&shared.counts[static_cast<uint32_t>(excess >> digit.shift)], 1U);
  }

  RLE_DEVICE void count_and_shortlist(Shared& shared, const SegmentTile& tile) const {
    const auto cutoff = static_cast<T>(tile.state->cutoff);
    const T range = T{1} << digit.settled;
    uint32_t* words = hold_shared(shared.sure_words[warp_index()]);
    T* shortlisted = hold_global(workspace.shortlisted + tile.shortlist());
    uint16_t* positions = hold_global(workspace.positions + tile.shortlist());
    const int room = tile.room();
    int undecided = 0;
    workspace.all_of(tile).for_each([&](int index, bool exists, T magnitude) {
      const uint32_t word = ballot(magnitude >= cutoff + range);
      if (lane_index() == 0) *words = word;
      ++words;
      const bool is_open = exists && magnitude - cutoff < range;
      const uint32_t lanes = ballot(is_open);
      if (lanes == 0) return;
      const int slot = undecided + count_earlier_lanes(lanes);
      undecided += count_bits(lanes);
      if (is_open) tally(shared, magnitude - cutoff);
      if (!is_open || slot >= room) return;
      shortlisted[slot] = magnitude;
      positions[slot] = static_cast<uint16_t>(index);
    });
    sync_warp();
    uint32_t own = 0;
    RLE_UNROLL
    for (int first = 0; first < kTileWords; first += kWarpThreads) {
      if (first + lane_index() >= tile.words()) break;
      const uint32_t word = shared.sure_words[warp_index()][first + lane_index()];
      workspace.sure_words[tile.first_word() + first + lane_index()] = word;
      own += count_bits(word);
    }
    const TileCounts tile_counts{static_cast<int32_t>(warp_sum(own)), undecided};
    if (lane_index() == 0) workspace.tile_counts[tile.index] = tile_counts;
  }
};

struct SettleDigitKernel {
  using Shared = NoShared;
  RadixState* states;
  Digit digit;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t segment) const {
    RadixState& state = states[segment];
    if (state.histogram != nullptr) settle(state, digit, state.histogram);
  }
};

// How many elements are above the cutoff, and how many are tied with it.
struct alignas(Vector) Counts {
  int64_t above;
  int64_t tied;
};

RLE_HOST_DEVICE Counts operator+(Counts a, Counts b) {
  return {a.above + b.above, a.tied + b.tied};
}

template <class T>
struct CountWinnersKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Workspace<T> workspace;
  Counts* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const SegmentTile tile = workspace.tile(index);
    const auto cutoff = static_cast<T>(tile.state->cutoff);
    uint32_t above = 0;
    uint32_t tied = 0;
    const Candidates<T> candidates = workspace.shortlist_of(tile);
    candidates.for_each([&](int /*index*/, bool exists, T magnitude) {
      above += magnitude > cutoff ? 1 : 0;
      tied += exists && magnitude == cutoff ? 1 : 0;
    });
    const Counts total{candidates.sure + warp_sum(above), warp_sum(tied)};
    if (lane_index() == 0) counts[index] = total;
  }
};

template <class T>
struct ListWinnersKernel {
  struct Shared {
    uint32_t words[kTileWords];
    Positions<kWarpThreads * kWordBits> positions;
  };
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Workspace<T> workspace;
  const Counts* running;
  int64_t* positions;

  RLE_DEVICE Counts before(int64_t tile) const {
    return tile > 0 ? running[tile - 1] : Counts{0, 0};
  }

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const SegmentTile tile = workspace.tile(index);
    const RadixState& state = *tile.state;
    const Counts start = before(state.first_span * kSpanTiles);
    const auto winners_among = [&](Counts counts) {
      return counts.above - start.above + lesser(counts.tied - start.tied, state.ties);
    };
    const Counts earlier = before(index);
    const int64_t first = winners_among(earlier);
    // Only an input that changed between the kernels could have too many winners.
    const int64_t end = lesser(winners_among(running[index]), state.segment.k);
    if (end <= first) return;

    const int64_t ties = state.ties - (earlier.tied - start.tied);
    mask(shared.words, tile, static_cast<int>(clamped<int64_t>(ties, 0, kTileSize)));
    int64_t* next = positions + state.segment.first_output + first;
    auto left = static_cast<int>(end - first);
    RLE_NO_UNROLL
    for (int word = lane_index(); word < kTileWords; word += kWarpThreads) {
      const int count =
          lesser(shared.positions.list_warp(shared.words[word], word * kWordBits), left);
      RLE_NO_UNROLL
      for (int slot = lane_index(); slot < count; slot += kWarpThreads) {
        next[slot] = tile.begin + shared.positions.at(slot);
      }
      sync_warp();
      next += count;
      left -= count;
    }
  }

  // Adds to the sure winners those above the cutoff, and the first `ties` that are tied with it.
  RLE_DEVICE void mask(uint32_t* words, const SegmentTile& tile, int ties) const {
    const Candidates<T> candidates = workspace.shortlist_of(tile);
    const int sure_words = candidates.sure > 0 ? tile.words() : 0;
    RLE_UNROLL
    for (int first = 0; first < kTileWords; first += kWarpThreads) {
      const int word = first + lane_index();
      words[word] = word < sure_words ? workspace.sure_words[tile.first_word() + word] : 0;
    }
    sync_warp();
    const auto cutoff = static_cast<T>(tile.state->cutoff);
    candidates.for_each([&](int index, bool exists, T magnitude) {
      bool wins = magnitude > cutoff;
      if (ties > 0) {
        const bool tied = exists && magnitude == cutoff;
        const uint32_t lanes = ballot(tied);
        wins = wins || (tied && count_earlier_lanes(lanes) < ties);
        ties -= count_bits(lanes);
      }
      if (!wins) return;
      const uint32_t position =
          candidates.positions != nullptr ? candidates.positions[index] : index;
      atomic_or(words + position / kWordBits, 1U << position % kWordBits);
    });
    sync_warp();
  }
};

template <class T>
void select_all(Context& context, const TopkTask& task) {
  const auto is_shared = [](const Segment& segment) { return segment.size > kSpanSize; };
  const int64_t counters = std::ranges::count_if(task.segments, is_shared) * kDigits;
  auto* histogram = scratch<double>(context, counters);
  if (counters > 0) fill_bytes(context, histogram, 0, counters * int64_t{sizeof(double)});

  std::vector<RadixState> initial;
  initial.reserve(task.segments.size());
  int64_t spans = 0;
  for (const Segment& segment : task.segments) {
    initial.push_back({segment, spans, is_shared(segment) ? histogram : nullptr, 0, segment.k});
    if (is_shared(segment)) histogram += kDigits;
    spans += ceil_div(segment.size, kSpanSize);
  }
  const int64_t tiles = spans * kSpanTiles;
  const int64_t end = task.segments.back().begin + task.segments.back().size;
  const Workspace<T> workspace{static_cast<const T*>(task.elements),
                               upload(context, initial.data(), std::ssize(initial)),
                               static_cast<int>(initial.size()),
                               scratch<T>(context, end / kShortlistOneIn),
                               scratch<uint16_t>(context, end / kShortlistOneIn),
                               scratch<uint32_t>(context, end / kWordBits + tiles),
                               scratch<TileCounts>(context, tiles)};
  auto* counts = scratch<Counts>(context, tiles);
  auto* running = scratch<Counts>(context, tiles);
  const auto count_winners = warp_tasks(tiles, CountWinnersKernel<T>{workspace, counts});

  Digit digit{8 * int{sizeof(T)} - 1, 0};
  const auto settle_next = [&]<Round kRound>() {
    digit = digit.next();
    for_each_tile(context, spans, CountDigitsKernel<T, kRound>{workspace, digit});
    for_each_tile(context, counters > 0 ? workspace.segments : 0,
                  SettleDigitKernel{workspace.states, digit});
  };
  settle_next.template operator()<Round::kFirst>();
  settle_next.template operator()<Round::kSecond>();
  while (digit.shift > 0) settle_next.template operator()<Round::kLater>();

  launch(context, count_winners.blocks(), count_winners);
  inclusive_scan(context, tiles, ItemAt<Counts>{counts}, Sum{}, running);
  for_each_warp(context, tiles, ListWinnersKernel<T>{workspace, running, task.positions});
}

}  // namespace

void CudaTopkKernels::select(Context& context, const TopkTask& task) const {
  if (task.dtype == Dtype::kFloat32) return select_all<uint32_t>(context, task);
  select_all<uint64_t>(context, task);
}

}  // namespace rle::cuda
