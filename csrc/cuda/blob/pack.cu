// Surveys a tensor under every marking in one pass, and packs it under one.
#include <algorithm>

#include "cuda/blob/kernels.h"
#include "cuda/blob/tiles.h"
#include "cuda/compact.h"
#include "cuda/predicates.h"

namespace rle::cuda {
namespace {

using blob::kMarkings;

RLE_DEVICE bool has_element(const Tile& tile, int index) {
  return index < tile.size || !tile.ends_item;
}

// This thread's word of the tile's bits, which begins at element `first`.
template <class T>
RLE_DEVICE uint32_t word_of(const Pieces<T, kTileSize>& pieces, const Tile& tile, int first,
                            bool marks_end) {
  const uint32_t word = pieces.word(thread_index());
  const int left = tile.size - first;
  if (left > kWordBits) return word;
  return (word | (marks_end && tile.ends_item ? 1U << (left - 1) : 0)) & ~0U >> (kWordBits - left);
}

// Each thread gives its word of the tile's bits. Steps within a word are never long.
RLE_DEVICE void summarize_tile(uint32_t word, int bias, blob::TileSummary& summary) {
  const int start = thread_index() * kWordBits;
  const TileMarks mine{count_bits(word), word != 0 ? start + highest_bit(word) : -1};
  TileMarks all{};
  const TileMarks before = block_exclusive_scan(mine, TileMarks{0, -1}, JoinMarks{}, all);
  const int first = start + lowest_bit(word);
  if (word != 0 && before.count == 0) summary.first = first;
  const bool is_long = word != 0 && before.count > 0 &&
                       first - before.last - bias >= static_cast<int>(blob::escape_of(1));
  const int long_steps = block_reduce(is_long ? 1 : 0, Sum{});
  if (thread_index() != 0) return;
  if (all.count == 0) summary.first = -1;
  summary.count = all.count;
  summary.last = all.last;
  summary.long_steps = long_steps;
}

// The bits and the summaries of one marking follow those of the one before.
template <class T, bool kAgainstBase>
struct SurveyKernel {
  static constexpr int kUsed = kAgainstBase ? 1 : kMarkings;

  struct Shared {
    Pieces<T, kTileSize> marks[kUsed];
  };

  Tiling tiling;
  Operand source;
  Operand base;
  Bits128 flag_bit;
  uint32_t* bits;
  blob::TileSummary* summaries;
  uint64_t* base_sums;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile tile = tiling.tile(index);
    if constexpr (kAgainstBase) {
      test_against_base(shared, tile, index);
    } else {
      test_alone(shared, tile);
    }
    sync_block();

    const int first = thread_index() * kWordBits;
    RLE_UNROLL
    for (int marking = 0; marking < kUsed; ++marking) {
      const uint32_t word =
          first < tile.size ? word_of(shared.marks[marking], tile, first, marking == blob::kRunEnd)
                            : 0;
      const int64_t slot = marking * tiling.tiles + index;
      bits[slot * kBlockThreads + thread_index()] = word;
      summarize_tile(word, span_bias(blob::coding_of(marking)), summaries[slot]);
    }
  }

  RLE_DEVICE void test_alone(Shared& shared, const Tile& tile) const {
    const TileView<T> elements(source, tiling.items, tile);
    const Vector all = repeated(narrow_bits<T>({~uint64_t{0}, ~uint64_t{0}}));
    const Vector beyond = repeated(narrow_bits<T>({~flag_bit.low, ~flag_bit.high}));
    const int pieces = (tile.size + kWordBits - 1) / kWordBits * (kWordBits / kLanes<T>);
    for (int piece = thread_index(); piece < pieces; piece += kBlockThreads) {
      const Vector loaded = elements.load(piece * kLanes<T>);
      const int next = (piece + 1) * kLanes<T>;
      const Vector shifted = shift_in(loaded, has_element(tile, next) ? elements[next] : T{});
      shared.marks[blob::kAnyBit].set(piece, test_lanes<Test::kAnyBit, T>(loaded, all));
      shared.marks[blob::kBeyondFlag].set(piece, test_lanes<Test::kAnyBit, T>(loaded, beyond));
      shared.marks[blob::kRunEnd].set(piece, test_lanes<Test::kEndsRun, T>(loaded, shifted));
    }
  }

  RLE_DEVICE void test_against_base(Shared& shared, const Tile& tile, int64_t index) const {
    const TileView<T> elements(source, tiling.items, tile);
    const TileView<T> old_elements(base, tiling.items, tile);
    uint64_t sum = 0;
    for (int start = 0; start < tile.size; start += kPageElements<T>) {
      const int first = start + thread_index() * kLanes<T>;
      const Vector old = old_elements.load(first);
      shared.marks[0].set(first / kLanes<T>,
                          test_lanes<Test::kDiffers, T>(elements.load(first), old));
      sum += page_term_of<T>(tile, start, old);
    }
    if (thread_index() == 0) base_sums[index] = sum;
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
  using Shared = Positions<kTileSize>;

  Tiling tiling;
  Operand source;
  int bias;
  const uint32_t* bits;
  const uint32_t* any_bits;
  const blob::Summary* running;
  blob::Packing out;

  RLE_DEVICE void operator()(Shared& positions, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const int64_t slot = index * kBlockThreads + thread_index();
    const uint32_t word = bits[slot];
    if (thread_index() * kWordBits < tile.size) {
      if (out.mask != nullptr) reinterpret_cast<uint32_t*>(out.mask)[slot] = word;
      if (out.flags != nullptr)
        reinterpret_cast<uint32_t*>(out.flags)[slot] = any_bits[slot] ^ word;
    }
    const int64_t offset = index > 0 ? running[index - 1].count : 0;
    const auto count = static_cast<int>(running[index].count - offset);
    if (count == 0) return;

    int total = 0;
    const int before = block_exclusive_scan(count_bits(word), 0, Sum{}, total);
    positions.list(word, thread_index() * kWordBits, before + count_bits(word));
    sync_block();
    const int64_t previous = (offset > 0 ? running[index - 1].last : -1) - tile.begin;
    const TileView<T> elements(source, tiling.items, tile);
    for (int mark = thread_index(); mark < count; mark += kBlockThreads) {
      const int position = positions.at(mark);
      if (out.values != nullptr)
        reinterpret_cast<T*>(out.values)[offset + mark] = elements[position];
      if (out.steps.data != nullptr) {
        const int64_t distance = position - (mark > 0 ? positions.at(mark - 1) : previous);
        out.steps.store(offset + mark, distance - bias);
      }
    }
  }
};

}  // namespace

blob::Survey CudaBlobKernels::survey(Context& context, const blob::Elements& elements,
                                     const Operand* base, Bits128 flag_bit) const {
  blob::Survey survey;
  const Tiling tiling = tiling_of(context, elements);
  const int64_t tiles = tiling.tiles;
  if (tiles == 0) return survey;
  const int markings = base != nullptr ? 1 : kMarkings;
  auto* bits = scratch<uint32_t>(context, markings * tiles * kBlockThreads);
  auto* summaries = scratch<blob::TileSummary>(context, markings * tiles);
  auto* base_sums = base != nullptr ? scratch<uint64_t>(context, tiles) : nullptr;
  with_width(elements.width, [&]<class T>() {
    const Operand& source = elements.operand;
    if (base != nullptr) {
      for_each_tile(context, tiles,
                    SurveyKernel<T, true>{tiling, source, *base, {}, bits, summaries, base_sums});
    } else {
      for_each_tile(
          context, tiles,
          SurveyKernel<T, false>{tiling, source, source, flag_bit, bits, summaries, nullptr});
    }
  });

  auto* running = scratch<blob::Summary>(context, markings * tiles);
  for (int marking = 0; marking < markings; ++marking) {
    inclusive_scan(context, tiles, SummaryAt{summaries + marking * tiles},
                   blob::JoinSummaries{span_bias(blob::coding_of(marking))},
                   running + marking * tiles);
    survey.bits[marking] = bits + marking * tiles * kBlockThreads;
    survey.tiles[marking] = running + marking * tiles;
  }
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
                  PackKernel<T>{tiling, elements.operand, span_bias(blob::coding_of(marking)),
                                static_cast<const uint32_t*>(survey.bits[marking]),
                                static_cast<const uint32_t*>(survey.bits[blob::kAnyBit]),
                                static_cast<const blob::Summary*>(survey.tiles[marking]), out});
  });
}

}  // namespace rle::cuda
