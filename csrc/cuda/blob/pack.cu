// Surveys a tensor under every marking in one pass, and packs it under one.
#include <algorithm>

#include "cuda/blob/kernels.h"
#include "cuda/blob/tiles.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda {
namespace {

using blob::kMarkings;

RLE_DEVICE bool has_element(const Tile& tile, int index) {
  return index < tile.size || !tile.ends_item;
}

// This thread's word of the tile's bits.
template <class T>
RLE_DEVICE uint32_t word_of(const Pieces<T, kTileSize>& pieces, const Tile& tile, bool marks_end) {
  const int left = tile.size - thread_index() * kWordBits;
  if (left <= 0) return 0;
  const uint32_t word = pieces.word(thread_index());
  if (left > kWordBits) return word;
  return (word | (marks_end && tile.ends_item ? 1U << (left - 1) : 0)) & ~0U >> (kWordBits - left);
}

// Each thread gives its word of the tile's bits, and gets the count. Steps within a word are never
// long.
RLE_DEVICE int summarize_tile(uint32_t word, int bias, blob::TileSummary& summary) {
  const int start = thread_index() * kWordBits;
  const TileMarks mine{count_bits(word), word != 0 ? start + highest_bit(word) : -1};
  TileMarks all{};
  const TileMarks before = block_exclusive_scan(mine, TileMarks{0, -1}, JoinMarks{}, all);
  const int first = start + lowest_bit(word);
  if (word != 0 && before.count == 0) summary.first = first;
  const bool is_long = word != 0 && before.count > 0 &&
                       first - before.last - bias >= static_cast<int>(blob::escape_of(1));
  const int long_steps = block_reduce(is_long ? 1 : 0, Sum{});
  if (thread_index() == 0) {
    if (all.count == 0) summary.first = -1;
    summary.count = all.count;
    summary.last = all.last;
    summary.long_steps = long_steps;
  }
  return all.count;
}

// Tests a tile with the whole block, and gives each thread its word of the bits.
template <class T>
struct Tester {
  struct Shared {
    Pieces<T, kTileSize> marks[kMarkings];
  };
  struct Words {
    uint32_t any_bit;
    uint32_t beyond_flag;
    uint32_t run_ends;
  };

  Tiling tiling;
  Operand source;
  Bits128 flag_bit;

  RLE_DEVICE Words test(Shared& shared, const Tile& tile) const {
    const TileView<T> elements(source, tiling.items, tile);
    const Vector all = repeated(narrow_bits<T>({~uint64_t{0}, ~uint64_t{0}}));
    const Vector beyond = repeated(narrow_bits<T>({~flag_bit.low, ~flag_bit.high}));
    const int pieces = (tile.size + kWordBits - 1) / kWordBits * (kWordBits / kLanes<T>);
    for (int piece = thread_index(); piece < pieces; piece += kBlockThreads) {
      const Vector loaded = elements.values(piece * kLanes<T>);
      const int next = (piece + 1) * kLanes<T>;
      const Vector shifted = shift_in(loaded, has_element(tile, next) ? elements.value(next) : T{});
      shared.marks[blob::kAnyBit].set(piece, test_lanes<Predicate::kAnyBit, T>(loaded, all));
      shared.marks[blob::kBeyondFlag].set(piece, test_lanes<Predicate::kAnyBit, T>(loaded, beyond));
      shared.marks[blob::kRunEnd].set(piece, test_lanes<Predicate::kEndsRun, T>(loaded, shifted));
    }
    sync_block();
    return {word_of(shared.marks[blob::kAnyBit], tile, false),
            word_of(shared.marks[blob::kBeyondFlag], tile, false),
            word_of(shared.marks[blob::kRunEnd], tile, true)};
  }

  // Thread 0 also gets the base's terms of the checksum.
  RLE_DEVICE uint32_t test_against(const Operand& base, Shared& shared, const Tile& tile,
                                   uint64_t& sum) const {
    const TileView<T> elements(source, tiling.items, tile);
    const TileView<T> old_elements(base, tiling.items, tile);
    for (int start = 0; start < tile.size; start += kPageElements<T>) {
      const int first = start + thread_index() * kLanes<T>;
      const Vector old = old_elements.values(first);
      shared.marks[0].set(first / kLanes<T>,
                          test_lanes<Predicate::kDiffers, T>(elements.values(first), old));
      sum += page_term_of<T>(tile, start, old);
    }
    sync_block();
    return word_of(shared.marks[0], tile, false);
  }
};

// The summaries of one marking follow those of the one before. For the bits, see Note [Kept marks]
// in core/blob/kernels.h.
template <class T>
struct SurveyKernel {
  using Shared = typename Tester<T>::Shared;
  Tester<T> tester;
  uint32_t* bits;
  blob::TileSummary* summaries;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile tile = tester.tiling.tile(index);
    const auto words = tester.test(shared, tile);
    const int counts[] = {summarize(words.any_bit, blob::kAnyBit, index),
                          summarize(words.beyond_flag, blob::kBeyondFlag, index),
                          summarize(words.run_ends, blob::kRunEnd, index)};
    const bool keeps_runs = blob::kept_marking(counts, tile.size, sizeof(T)) == blob::kRunEnd;
    bits[index * kBlockThreads + thread_index()] = keeps_runs ? words.run_ends : words.any_bit;
  }

  RLE_DEVICE int summarize(uint32_t word, int marking, int64_t index) const {
    return summarize_tile(word, span_bias(blob::coding_of(marking)),
                          summaries[marking * tester.tiling.tiles + index]);
  }
};

template <class T>
struct SurveyChangesKernel {
  using Shared = typename Tester<T>::Shared;
  Tester<T> tester;
  Operand base;
  uint32_t* bits;
  blob::TileSummary* summaries;
  uint64_t* base_sums;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    uint64_t sum = 0;
    const uint32_t word = tester.test_against(base, shared, tester.tiling.tile(index), sum);
    if (thread_index() == 0) base_sums[index] = sum;
    bits[index * kBlockThreads + thread_index()] = word;
    summarize_tile(word, span_bias(Coding::kSparse), summaries[index]);
  }
};

struct SummaryAt {
  const blob::TileSummary* tiles;

  RLE_HOST_DEVICE blob::Summary operator()(int64_t tile) const {
    return blob::Summary::of(tiles[tile], tile * kTileSize);
  }
};

struct SurveyTotals {
  blob::Summary summaries[kMarkings];
  uint64_t base_checksum;
};

// Brings all totals together, so that they cost one wait.
struct SurveyTotalsKernel {
  const blob::Summary* running;
  int64_t tiles;
  const uint64_t* base_checksum;
  SurveyTotals* totals;

  RLE_DEVICE void operator()(int64_t marking) const {
    const bool used = marking == 0 || base_checksum == nullptr;
    totals->summaries[marking] = used ? running[(marking + 1) * tiles - 1] : blob::Summary{};
    if (marking == 0) totals->base_checksum = base_checksum != nullptr ? *base_checksum : 0;
  }
};

template <class T>
struct PackKernel {
  struct Shared {
    typename Tester<T>::Shared tested;
    Positions<kTileSize> positions;
  };
  struct Words {
    uint32_t marks;
    uint32_t flags;
  };

  Tester<T> tester;
  int markings;
  blob::Marking marking;
  const uint32_t* bits;
  const blob::Summary* running;  // Those of one marking follow those of the one before.
  blob::Packing out;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile tile = tester.tiling.tile(index);
    const Words words = recall(shared, tile, index);
    if (thread_index() * kWordBits < tile.size) {
      const int64_t slot = index * kBlockThreads + thread_index();
      if (out.mask != nullptr) reinterpret_cast<uint32_t*>(out.mask)[slot] = words.marks;
      if (out.flags != nullptr) reinterpret_cast<uint32_t*>(out.flags)[slot] = words.flags;
    }
    const int count = count_of(marking, index);
    if (count == 0) return;

    list_marks(words.marks, shared.positions);
    const blob::Summary* own = running + marking * tester.tiling.tiles + index;
    const blob::Summary before = index > 0 ? own[-1] : blob::Summary{};
    const TileView<T> elements(tester.source, tester.tiling.items, tile);
    for (int mark = thread_index(); mark < count; mark += kBlockThreads) {
      reinterpret_cast<T*>(out.values)[before.count + mark] =
          elements.value(shared.positions.at(mark));
    }
    if (out.mask == nullptr) write_steps(shared.positions, tile, before, *own);
  }

  RLE_DEVICE int count_of(int which, int64_t index) const {
    const blob::Summary* own = running + which * tester.tiling.tiles + index;
    return static_cast<int>(own->count - (index > 0 ? own[-1].count : 0));
  }

  RLE_DEVICE Words recall(Shared& shared, const Tile& tile, int64_t index) const {
    const uint32_t kept = bits[index * kBlockThreads + thread_index()];
    if (markings == 1) return {kept, 0};
    const int counts[] = {count_of(blob::kAnyBit, index), count_of(blob::kBeyondFlag, index),
                          count_of(blob::kRunEnd, index)};
    const bool needs_runs = marking == blob::kRunEnd;
    if ((needs_runs ? counts[blob::kRunEnd] : counts[blob::kAnyBit]) == 0) return {};
    if (needs_runs == (blob::kept_marking(counts, tile.size, sizeof(T)) == blob::kRunEnd)) {
      if (marking != blob::kBeyondFlag || counts[blob::kBeyondFlag] == counts[blob::kAnyBit]) {
        return {kept, 0};
      }
      if (counts[blob::kBeyondFlag] == 0) return {0, kept};
    }
    const auto words = tester.test(shared.tested, tile);
    if (marking == blob::kBeyondFlag) return {words.beyond_flag, words.any_bit ^ words.beyond_flag};
    return {needs_runs ? words.run_ends : words.any_bit, 0};
  }

  // `through` takes in this tile. See Note [Narrow steps] in core/blob/steps.h.
  RLE_DEVICE void write_steps(Positions<kTileSize>& positions, const Tile& tile,
                              const blob::Summary& before, const blob::Summary& through) const {
    const int bias = span_bias(blob::coding_of(marking));
    const int width = out.steps.codes.width;
    const int64_t previous = (before.count > 0 ? before.last : -1) - tile.begin;
    const auto count = static_cast<int>(through.count - before.count);
    const int64_t longs_end = through.all_longs(bias).at(width);
    int64_t longs = before.all_longs(bias).at(width);
    for (int start = 0; start < count; start += kBlockThreads) {
      const int mark = start + thread_index();
      uint64_t step = 0;
      if (mark < count) {
        step = positions.at(mark) - (mark > 0 ? positions.at(mark - 1) : previous) - bias;
        out.steps.codes.store(before.count + mark, lesser(step, blob::escape_of(width)));
      }
      if (longs == longs_end) continue;
      const bool is_long = step >= blob::escape_of(width);
      int total = 0;
      const int rank = block_exclusive_scan(is_long ? 1 : 0, 0, Sum{}, total);
      if (is_long) out.steps.longs.store(longs + rank, step);
      longs += total;
    }
  }
};

}  // namespace

blob::Survey CudaBlobKernels::survey(Context& context, const blob::Elements& elements,
                                     const Operand* base, Bits128 flag_bit) const {
  const int markings = base != nullptr ? 1 : kMarkings;
  blob::Survey survey{markings, flag_bit};
  const Tiling tiling = tiling_of(context, elements);
  const int64_t tiles = tiling.tiles;
  if (tiles == 0) return survey;
  auto* bits = scratch<uint32_t>(context, tiles * kBlockThreads);
  auto* summaries = scratch<blob::TileSummary>(context, markings * tiles);
  auto* base_sums = base != nullptr ? scratch<uint64_t>(context, tiles) : nullptr;
  with_width(elements.width, [&]<class T>() {
    const Tester<T> tester{tiling, elements.operand, flag_bit};
    if (base != nullptr) {
      for_each_tile(context, tiles,
                    SurveyChangesKernel<T>{tester, *base, bits, summaries, base_sums});
    } else {
      for_each_tile(context, tiles, SurveyKernel<T>{tester, bits, summaries});
    }
  });

  auto* running = scratch<blob::Summary>(context, markings * tiles);
  for (int marking = 0; marking < markings; ++marking) {
    inclusive_scan(context, tiles, SummaryAt{summaries + marking * tiles},
                   blob::JoinSummaries{span_bias(blob::coding_of(marking))},
                   running + marking * tiles);
  }
  survey.bits = bits;
  survey.tiles = running;
  const uint64_t* base_checksum =
      base != nullptr ? running_sums(context, base_sums, tiles) + tiles - 1 : nullptr;
  auto* on_device = scratch<SurveyTotals>(context, 1);
  for_each_index(context, kMarkings, SurveyTotalsKernel{running, tiles, base_checksum, on_device});
  const SurveyTotals totals = wait_for(context, on_device);
  std::copy_n(totals.summaries, kMarkings, survey.summaries);
  survey.base_checksum = totals.base_checksum;
  return survey;
}

void CudaBlobKernels::pack(Context& context, const blob::Elements& elements,
                           const blob::Survey& survey, blob::Marking marking,
                           const blob::Packing& out) const {
  const Tiling tiling = tiling_of(context, elements);
  with_width(elements.width, [&]<class T>() {
    for_each_tile(context, tiling.tiles,
                  PackKernel<T>{{tiling, elements.operand, survey.flag_bit},
                                survey.markings,
                                marking,
                                static_cast<const uint32_t*>(survey.bits),
                                static_cast<const blob::Summary*>(survey.tiles),
                                out});
  });
}

}  // namespace rle::cuda
