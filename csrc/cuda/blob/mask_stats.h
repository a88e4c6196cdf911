// The mask and scan steps of blobs. Beyond a count, they summarise each tile's long steps.
#pragma once

#include "cuda/blob/pages.h"
#include "cuda/pipeline/mask.h"

namespace rle::cuda {

inline constexpr int kBlobTileWords = kBlobTileSize / kWordBits;

// Each lane takes a word, and the whole warp calls visit(position, previous) with the word's first
// mark and the tile's mark before it, or -1 where there is none. Only these steps can be long,
// since all others lie within one word.
template <class Visit>
RLE_DEVICE void for_each_first_mark(const uint32_t* words, int size, const Visit& visit) {
  int earlier = -1;
  RLE_NO_UNROLL
  for (int first = lane_index(); first - lane_index() < words_in(size); first += kWarpThreads) {
    const uint32_t word = first < words_in(size) ? words[first] : 0;
    const uint32_t lanes = ballot(word != 0);
    if (lanes == 0) continue;
    const int last = first * kWordBits + highest_bit(word);
    const int nearest = highest_bit(earlier_lanes(lanes));
    const int before = shuffle(last, nearest);
    visit(word != 0 ? first * kWordBits + lowest_bit(word) : -1, nearest >= 0 ? before : earlier);
    earlier = shuffle(last, highest_bit(lanes));
  }
}

// A TileSummary in less memory.
struct alignas(8) ShortSummary {
  uint16_t count;
  uint16_t first;
  uint16_t last;
  uint16_t long_steps;
};

// Needs the whole warp, and words that are aligned as vectors. Each lane takes one vector, within
// which no step can be long.
RLE_DEVICE blob::TileSummary summarize(const uint32_t* words, int size, int bias) {
  constexpr int kLaneWords = kBlobTileWords / kWarpThreads;
  static_assert(kLaneWords == kLanes<uint32_t>);
  const Vector lane_words = load_vector(words + lane_index() * kLaneWords);
  uint32_t count = 0;
  uint32_t first_word = 0;
  uint32_t last_word = 0;
  int first = 0;
  int last = 0;
  RLE_UNROLL
  for (int index = 0; index < kLaneWords; ++index) {
    const int start = (lane_index() * kLaneWords + index) * kWordBits;
    const uint32_t word = start < size ? lane_words.words[index] : 0;
    count += count_bits(word);
    first = first_word == 0 ? start : first;
    first_word = first_word == 0 ? word : first_word;
    last = word != 0 ? start : last;
    last_word = word != 0 ? word : last_word;
  }
  first += lowest_bit(first_word);
  last += highest_bit(last_word);
  const uint32_t lanes = ballot(count > 0);
  const int previous = shuffle(last, highest_bit(earlier_lanes(lanes)));
  const bool is_long =
      count > 0 && earlier_lanes(lanes) != 0 && first - previous - bias >= escape_of(1);
  return {static_cast<int>(warp_sum(count)), shuffle(first, lowest_bit(lanes)),
          shuffle(last, highest_bit(lanes)), count_bits(ballot(is_long))};
}

// The whole warp rebuilds the bits of a tile with `count` marks from its record, and pads them with
// zeros to kBlobTileWords.
RLE_DEVICE void recall_words(const Record& record, int count, int size, uint32_t* words) {
  const int kept = count > 0 && !record.sparse ? words_in(size) : 0;
  RLE_UNROLL
  for (int first = 0; first < kBlobTileWords; first += kWarpThreads) {
    const int word = first + lane_index();
    words[word] = word < kept ? record.words()[word] : 0;
  }
  sync_warp();
  RLE_NO_UNROLL
  for (int slot = lane_index(); record.sparse && slot < count; slot += kWarpThreads) {
    const uint32_t position = record.positions()[slot];
    atomic_or(words + position / kWordBits, 1U << position % kWordBits);
  }
  sync_warp();
}

// Writes a tile's part of a bitmask from word_at(index), padded with zeros to a multiple of 64
// bits.
template <class WordAt>
RLE_DEVICE void write_bitmask(char* bitmask, const Tile& tile, const WordAt& word_at) {
  auto* out = reinterpret_cast<uint32_t*>(bitmask + tile.begin / 8);
  const int words = words_in(tile.size);
  RLE_NO_UNROLL
  for (int word = lane_index(); word < words + words % 2; word += kWarpThreads)
    out[word] = word < words ? word_at(word) : 0;
}

struct TileSummaries {
  ShortSummary of[blob::kMarkings];

  RLE_DEVICE void set(int marking, const blob::TileSummary& summary) {
    of[marking] = {static_cast<uint16_t>(summary.count), static_cast<uint16_t>(summary.first),
                   static_cast<uint16_t>(summary.last), static_cast<uint16_t>(summary.long_steps)};
  }

  RLE_DEVICE blob::TileSummary get(int marking) const {
    const ShortSummary summary = of[marking];
    return {summary.count, summary.first, summary.last, summary.long_steps};
  }
};

// What the scatter step needs of an item's tiles up to a given tile, under one marking.
struct alignas(Vector) RunningSummary {
  int64_t count;
  int64_t last;
  int64_t past8;
  uint32_t past16;
  uint32_t past32;

  // Includes the step to the first mark.
  RLE_DEVICE int64_t longs(int width) const {
    return width == 1 ? past8 : width == 2 ? past16 : past32;
  }
};

// What the mask and scan steps leave for the scatter step.
struct MaskedTiles {
  WarpTiling tiling;
  Tensors tensors;
  Tensors bases;  // Only deltas have bases.
  Records records;
  TileSummaries* summaries;
  blob::Marking* kept_markings;  // The marking that each tile's record holds.
  RunningSummary* running;       // Indexed by marking, and then by tile.
};

// Whether a record of the marking `kept` has the marks of `wanted` too. If no element of a tile has
// only the flag bit set, its two sparse markings are the same.
RLE_DEVICE bool serves(int kept, int kept_count, int wanted, int wanted_count) {
  return wanted_count == 0 || wanted == kept ||
         (wanted != blob::kRunEnd && kept != blob::kRunEnd && wanted_count == kept_count);
}

// A warp tests a tile under every marking. See Note [Kept marks] in core/blob/kernels.h. A second
// launch, with `payloads`, writes the flags, and redoes the records that hold another marking than
// the one that their blob has chosen.
template <class T, bool kBools, bool kPacked>
struct MaskStatsKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kPacked ? 64 : 128);

  struct Shared {
    alignas(Vector) uint32_t words[blob::kMarkings][kBlobTileWords];
    union {
      Pieces<T, kPageSize<T>> pieces[blob::kMarkings];
      Positions<kBlobTileSize / tuning::kSparseOneIn> positions;
    } room;
  };

  MaskedTiles masked;
  Bits128 flag_bit;
  blob::MaskStats* item_stats;
  const blob::Payload* payloads;
  uint32_t* changed;  // The second launch sets it if a tile's marks are no longer the same.

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = masked.tiling[index];
    const uint32_t missing = payloads != nullptr ? recall(shared, tile, index) : ~0U;
    if (missing != 0) {
      for_each_page<T>(tile, [&](const WarpTile& page, int start) { test(shared, page, start); });
    }
    blob::Marking kept{};
    if (payloads == nullptr) {
      kept = summarize_all(shared, tile, index);
    } else {
      kept = payloads[tile.item].marking();
      if (char* flags = payloads[tile.item].flags; flags != nullptr) {
        write_bitmask(flags, tile, [&](int word) {
          return shared.words[blob::kAnyBit][word] ^ shared.words[blob::kBeyondFlag][word];
        });
      }
    }
    if ((missing >> kept & 1) == 0) return;
    if (payloads != nullptr && summarize(shared.words[kept], tile.size, blob::bias_of(kept)) !=
                                   masked.summaries[index].get(kept)) {
      if (lane_index() == 0) *changed = 1;
      return;
    }
    MaskedTile(shared.words[kept], tile.size)
        .keep<T>(masked.records, masked.tiling, tile, shared.room, Memory(masked.tensors, tile));
    sync_warp();
    if (lane_index() == 0) masked.kept_markings[index] = kept;
  }

  // Returns the marking for the tile's record. If kBeyondFlag wins but has no marks, as with bools,
  // the record takes kAnyBit instead, whose marks are then the flags.
  RLE_DEVICE blob::Marking summarize_all(Shared& shared, const WarpTile& tile, int index) const {
    blob::TileSummary summaries[blob::kMarkings];
    RLE_UNROLL
    for (int marking = 0; marking < blob::kMarkings; ++marking) {
      summaries[marking] = summarize(shared.words[marking], tile.size, blob::bias_of(marking));
      if (lane_index() == 0) masked.summaries[index].set(marking, summaries[marking]);
    }
    blob::Marking kept = blob::kept_marking(summaries, tile.size, sizeof(T));
    if (kept == blob::kBeyondFlag && summaries[blob::kBeyondFlag].count == 0) kept = blob::kAnyBit;
    const auto count_of = [&](int marking) {
      return marking == 0   ? summaries[0].count
             : marking == 1 ? summaries[1].count
                            : summaries[2].count;
    };
    const int lane = lane_index();
    if (lane < blob::kMarkings && !serves(kept, count_of(kept), lane, count_of(lane))) {
      // Many warps set the same flag, so each looks first.
      bool& lacks = item_stats[tile.item].lacks[lane];
      if (!lacks) lacks = true;
    }
    return kept;
  }

  // Fills in a page's words under every marking, from one read. See Masker for the method.
  RLE_DEVICE void test(Shared& shared, const WarpTile& page, int start) const {
    constexpr Predicate kEnds = kBools ? Predicate::kEndsBoolRun : Predicate::kEndsRun;
    const T all = narrow_bits<T>({~uint64_t{0}, ~uint64_t{0}});
    const T beyond = kBools ? T{} : narrow_bits<T>({~flag_bit.low, ~flag_bit.high});
    const Memory elements(masked.tensors, page);
    const Masker<kEnds, T, Memory> ends{elements, elements, T{}};
    auto& pieces = shared.room.pieces;

    const int vector_words = ends.vector_words(page);
    ends.read_vectors(vector_words * kWordBits, [&](int piece, const Vector& vector,
                                                    const Vector& next) {
      pieces[blob::kAnyBit].set(piece, test_lanes<Predicate::kAnyBit, T>(vector, repeated(all)));
      pieces[blob::kBeyondFlag].set(piece,
                                    test_lanes<Predicate::kAnyBit, T>(vector, repeated(beyond)));
      pieces[blob::kRunEnd].set(piece, test_lanes<kEnds, T>(vector, next));
    });
    sync_warp();
    const int first_word = start / kWordBits;
    RLE_NO_UNROLL
    for (int word = lane_index(); word < vector_words; word += kWarpThreads) {
      RLE_UNROLL
      for (int marking = 0; marking < blob::kMarkings; ++marking)
        shared.words[marking][first_word + word] = pieces[marking].word(word);
    }
    ends.read_elements(page, vector_words, [&](int word, bool exists, T element, bool ends_run) {
      const uint32_t any = ballot(exists && passes<Predicate::kAnyBit>(element, all));
      const uint32_t other = ballot(exists && passes<Predicate::kAnyBit>(element, beyond));
      const uint32_t last = ballot(exists && ends_run);
      if (lane_index() != 0) return;
      shared.words[blob::kAnyBit][first_word + word] = any;
      shared.words[blob::kBeyondFlag][first_word + word] = other;
      shared.words[blob::kRunEnd][first_word + word] = last;
    });
    sync_warp();
  }

  // Loads the words that the blob needs from the tile's record. Returns a bit for each marking that
  // the record lacks.
  RLE_DEVICE uint32_t recall(Shared& shared, const WarpTile& tile, int index) const {
    const TileSummaries& summaries = masked.summaries[index];
    const blob::Payload& payload = payloads[tile.item];
    if (payload.method == blob::Method::kRaw) return 0;
    const blob::Marking kept = masked.kept_markings[index];
    const int count = summaries.of[kept].count;
    uint32_t missing = 0;
    RLE_NO_UNROLL
    for (int marking = 0; marking < blob::kMarkings; ++marking) {
      if (marking != payload.marking() && (marking != blob::kAnyBit || payload.flags == nullptr))
        continue;
      const int wanted = summaries.of[marking].count;
      if (!serves(kept, count, marking, wanted)) {
        missing |= 1U << marking;
      } else if (payload.flags != nullptr) {
        recall_words(masked.records.of(masked.tiling, tile, wanted), wanted, tile.size,
                     shared.words[marking]);
      }
    }
    return missing;
  }
};

// A warp compares a tile with its base, and adds the base's checksum.
template <Predicate kPredicate, class T, bool kPacked>
struct DeltaStatsKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kPacked ? 64 : 128);

  struct Shared {
    alignas(Vector) uint32_t words[kBlobTileWords];
    MaskRoom<T, kPageSize<T>, kBlobTileSize> room;
  };

  MaskedTiles masked;
  blob::MaskStats* item_stats;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = masked.tiling[index];
    uint64_t sum = 0;
    for_each_page<T>(tile, [&](const WarpTile& page, int start) {
      const Memory old(masked.bases, page);
      Masker<kPredicate, T, Memory>{Memory(masked.tensors, page), old, T{}}.mask(
          page, shared.room, shared.words + start / kWordBits);
      sum += checksum_page<T>(masked.bases, old, page);
    });
    const auto summary = summarize(shared.words, tile.size, blob::bias_of(blob::kAnyBit));
    if (lane_index() == 0) {
      masked.summaries[index].set(blob::kAnyBit, summary);
      atomic_add(&item_stats[tile.item].base_checksum, sum);
    }
    MaskedTile(shared.words, tile.size)
        .keep<T>(masked.records, masked.tiling, tile, shared.room, Memory(masked.tensors, tile));
  }
};

// A Summary that knows the bias of its marking, so that one scan can take all markings.
struct MarkedSummary {
  blob::Summary summary;
  int bias;
};

// The source, the way to combine, and the sink of the scan of the summaries, which has a part for
// each marking.
struct SummaryScan {
  const TileSummaries* summaries;
  int64_t tiles;
  RunningSummary* running;
  blob::MaskStats* item_stats;

  RLE_DEVICE int marking_at(int64_t index) const {
    return (index >= tiles ? 1 : 0) + (index >= 2 * tiles ? 1 : 0);
  }

  RLE_DEVICE MarkedSummary operator()(int64_t index, const Tile& tile) const {
    const int marking = marking_at(index);
    return {blob::Summary::of(summaries[index - marking * tiles].get(marking), tile.begin),
            blob::bias_of(marking)};
  }
  RLE_DEVICE MarkedSummary operator()(const MarkedSummary& a, const MarkedSummary& b) const {
    return {a.summary.then(b.summary, b.bias), b.bias};
  }
  RLE_DEVICE void operator()(int64_t index, const Tile& tile, const MarkedSummary& marked) const {
    const blob::LongCounts longs = marked.summary.all_longs(marked.bias);
    running[index] = {marked.summary.count, marked.summary.last, longs.past8,
                      static_cast<uint32_t>(longs.past16), static_cast<uint32_t>(longs.past32)};
    if (tile.ends_item) item_stats[tile.item].summaries[marking_at(index)] = marked.summary;
  }
};

}  // namespace rle::cuda
