// Finds the greatest magnitudes. Histograms settle the least winning magnitude of every contest, a
// byte at a time from the top. Then mask, scan and compact list the winners.
#include <vector>

#include "cuda/largest_kernels.h"
#include "cuda/predicates.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace ranking {
namespace {

// Each thread of a block looks after one value of a digit.
constexpr int kTileSize = kBlockThreads * kWordBits;
constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
static_assert(kDigits == kBlockThreads);

struct Standing {
  Contest contest;
  int64_t first_tile;
  uint64_t bar;  // The digits settled so far of the least winning magnitude.
  int64_t ties;  // How many of the elements that share those digits win.
};

struct ContestTile {
  int64_t contest;
  int64_t begin;
  int size;
};

struct Standings {
  Standing* of;
  int64_t count;

  RLE_DEVICE ContestTile locate(int64_t tile) const {
    const int64_t index = last_at_most(0, count, tile, [&](int64_t i) { return of[i].first_tile; });
    const Contest contest = of[index].contest;
    const int64_t skipped = (tile - of[index].first_tile) * kTileSize;
    return {index, contest.begin + skipped,
            static_cast<int>(lesser<int64_t>(contest.size - skipped, kTileSize))};
  }
};

// Counts the values of the digit at `shift`, among the elements that match the bar above it.
template <class T>
struct CountDigits {
  struct Shared {
    uint32_t counts[kDigits];
  };
  const T* elements;
  Standings standings;
  int shift;
  double* histograms;  // Whole numbers, so the order of additions does not matter.

  RLE_DEVICE void operator()(Shared& shared, int64_t tile) const {
    const ContestTile place = standings.locate(tile);
    const T settled = static_cast<T>(standings.of[place.contest].bar) >> shift;
    shared.counts[thread_index()] = 0;
    sync_block();
    for (int index = thread_index(); index < place.size; index += kBlockThreads) {
      const T digit = (magnitude_bits(elements[place.begin + index]) >> shift) ^ settled;
      if (digit < kDigits) atomic_add(&shared.counts[digit], 1U);
    }
    sync_block();
    const uint32_t count = shared.counts[thread_index()];
    if (count > 0) atomic_add(&histograms[place.contest * kDigits + thread_index()], count);
  }
};

// Settles that digit for one contest, and clears its histogram.
struct SettleDigit {
  using Shared = NoShared;
  Standing* standings;
  int shift;
  double* histograms;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t contest) const {
    Standing& standing = standings[contest];
    const int64_t wanted = standing.ties;
    const int digit = kDigits - 1 - thread_index();
    const auto count = static_cast<int64_t>(histograms[contest * kDigits + digit]);
    histograms[contest * kDigits + digit] = 0;
    int64_t total = 0;
    const int64_t above = block_exclusive_scan(count, int64_t{0}, Sum{}, total);
    if (above < wanted && wanted <= above + count) {
      standing.bar |= static_cast<uint64_t>(digit) << shift;
      standing.ties = wanted - above;
    }
  }
};

// Of the elements above the bar and those tied with it: bits, or how many there are.
template <class Integer>
struct AboveAndTied {
  Integer above;
  Integer tied;
};

template <class Integer>
RLE_HOST_DEVICE AboveAndTied<Integer> operator+(AboveAndTied<Integer> a, AboveAndTied<Integer> b) {
  return {a.above + b.above, a.tied + b.tied};
}

using Words = AboveAndTied<uint32_t>;
using Counts = AboveAndTied<int32_t>;
using RunningCounts = AboveAndTied<int64_t>;

RLE_DEVICE Counts counts_of(Words words) {
  return {count_bits(words.above), count_bits(words.tied)};
}

template <class T>
struct MarkContenders {
  using Shared = NoShared;
  const T* elements;
  Standings standings;
  Words* words;
  Counts* tile_counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const ContestTile place = standings.locate(tile);
    const auto bar = static_cast<T>(standings.of[place.contest].bar);
    const int lane = thread_index() % kWarpThreads;
    // A warp reads each of its words together, and one lane keeps the result.
    int first = (thread_index() - lane) * kWordBits;
    Words own{0, 0};
    for (int word = 0; word < kWarpThreads && first < place.size; ++word, first += kWordBits) {
      const bool inside = first + lane < place.size;
      const T magnitude = inside ? magnitude_bits(elements[place.begin + first + lane]) : 0;
      const Words found{ballot(magnitude > bar), ballot(inside && magnitude == bar)};
      if (word == lane) own = found;
    }
    words[tile * kBlockThreads + thread_index()] = own;
    const Counts total = block_reduce(counts_of(own), Sum{});
    if (thread_index() == 0) tile_counts[tile] = total;
  }
};

struct WidenCounts {
  const Counts* tile_counts;

  RLE_HOST_DEVICE RunningCounts operator()(int64_t tile) const {
    return {tile_counts[tile].above, tile_counts[tile].tied};
  }
};

struct ListWinners {
  using Shared = NoShared;
  Standings standings;
  const Words* words;
  const RunningCounts* running;
  int64_t* positions;

  RLE_DEVICE RunningCounts before(int64_t tile) const {
    return tile > 0 ? running[tile - 1] : RunningCounts{0, 0};
  }

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const ContestTile place = standings.locate(tile);
    const Standing& standing = standings.of[place.contest];
    const Words own = words[tile * kBlockThreads + thread_index()];
    Counts total{0, 0};
    const Counts in_tile = block_exclusive_scan(counts_of(own), Counts{0, 0}, Sum{}, total);
    const RunningCounts start = before(standing.first_tile);
    const int64_t above = before(tile).above - start.above + in_tile.above;
    int64_t tied = before(tile).tied - start.tied + in_tile.tied;

    int64_t slot = above + lesser(tied, standing.ties);
    const int64_t first = place.begin + int64_t{thread_index()} * kWordBits;
    for (uint32_t left = own.above | own.tied; left != 0; left &= left - 1) {
      const int bit = lowest_bit(left);
      if ((own.tied >> bit & 1) != 0 && tied++ >= standing.ties) continue;
      // Only an input that changed between the kernels could have too many winners.
      if (slot >= standing.contest.winners) break;
      positions[standing.contest.first_winner + slot++] = first + bit;
    }
  }
};

template <class T>
void decide_all(Context& context, const LargestTask& task) {
  std::vector<Standing> initial;
  initial.reserve(task.contests.size());
  int64_t tiles = 0;
  for (const Contest& contest : task.contests) {
    initial.push_back({contest, tiles, 0, contest.winners});
    tiles += ceil_div(contest.size, kTileSize);
  }
  const int64_t contests = std::ssize(initial);
  const Standings standings{scratch<Standing>(context, contests), contests};
  copy_to_device(context, standings.of, initial.data(), contests * int64_t{sizeof(Standing)});
  auto* histograms = scratch<double>(context, contests * kDigits);
  fill_bytes(context, histograms, 0, contests * kDigits * int64_t{sizeof(double)});

  const auto* elements = static_cast<const T*>(task.elements);
  for (int shift = 8 * int{sizeof(T)} - kDigitBits; shift >= 0; shift -= kDigitBits) {
    for_each_tile(context, tiles, CountDigits<T>{elements, standings, shift, histograms});
    for_each_tile(context, contests, SettleDigit{standings.of, shift, histograms});
  }

  auto* words = scratch<Words>(context, tiles * kBlockThreads);
  auto* tile_counts = scratch<Counts>(context, tiles);
  auto* running = scratch<RunningCounts>(context, tiles);
  for_each_tile(context, tiles, MarkContenders<T>{elements, standings, words, tile_counts});
  inclusive_scan(context, tiles, WidenCounts{tile_counts}, Sum{}, running);
  for_each_tile(context, tiles, ListWinners{standings, words, running, task.positions});
}

}  // namespace
}  // namespace ranking

void CudaLargestKernels::find(Context& context, const LargestTask& task) const {
  if (task.dtype == Dtype::kFloat32) return ranking::decide_all<uint32_t>(context, task);
  ranking::decide_all<uint64_t>(context, task);
}

}  // namespace rle::cuda
