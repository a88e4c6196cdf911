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

// Needs the whole warp.
RLE_DEVICE blob::TileSummary summarize(const uint32_t* words, int size, TileMarks marks, int bias) {
  uint32_t first = 0;
  uint32_t longs = 0;
  for_each_first_mark(words, size, [&](int position, int previous) {
    if (position < 0) return;
    if (previous < 0) first = position;
    longs += previous >= 0 && position - previous - bias >= escape_of(1) ? 1 : 0;
  });
  return {marks.count, static_cast<int>(warp_sum(first)), marks.last,
          static_cast<int>(warp_sum(longs))};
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
  blob::TileSummary of[blob::kMarkings];
  blob::Marking held;  // In the tile's record.
};

// What the mask step leaves for the scatter step.
struct Surveyed {
  WarpTiling tiling;
  Tensors tensors;
  Records records;
  TileSummaries* summaries;
};

// A warp tests a tile under every marking. See Note [Kept marks] in core/blob/kernels.h. A second
// launch, with `payloads`, writes the flags, and redoes the records that hold another marking than
// the one that their blob has chosen.
template <class T, bool kBools, bool kPacked>
struct SurveyKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kPacked ? 64 : 128);

  struct Shared {
    uint32_t words[blob::kMarkings][kBlobTileWords];
    MaskRoom<T, kPageSize<T>, kBlobTileSize> room;
  };

  Surveyed found;
  Bits128 flag_bit;
  const blob::Payload* payloads;

  // The marking for the tile's record. If kBeyondFlag wins but has no marks, as with bools, the
  // record holds kAnyBit instead, whose marks are then the flags.
  RLE_DEVICE static blob::Marking first_held(const TileSummaries& own, int size) {
    const blob::Marking kept = blob::kept_marking(own.of, size, sizeof(T));
    return kept == blob::kBeyondFlag && own.of[blob::kBeyondFlag].count == 0 ? blob::kAnyBit : kept;
  }

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = found.tiling[index];
    TileSummaries& own = found.summaries[index];
    const uint32_t markings = payloads != nullptr ? recall(shared, tile, own) : ~0U;
    if (markings != 0) test(shared, tile, markings);
    if (payloads == nullptr) {
      RLE_NO_UNROLL
      for (int marking = 0; marking < blob::kMarkings; ++marking) {
        const uint32_t* words = shared.words[marking];
        const TileMarks marks = MaskedTile(words, tile.size).marks();
        const auto summary = summarize(words, tile.size, marks, blob::bias_of(marking));
        if (lane_index() == 0) own.of[marking] = summary;
      }
      sync_warp();
    } else if (char* flags = payloads[tile.item].flags; flags != nullptr) {
      write_bitmask(flags, tile, [&](int word) {
        return shared.words[blob::kAnyBit][word] ^ shared.words[blob::kBeyondFlag][word];
      });
    }
    const blob::Marking kept =
        payloads != nullptr ? payloads[tile.item].marking() : first_held(own, tile.size);
    if ((markings >> kept & 1) == 0) return;
    MaskedTile(shared.words[kept], tile.size)
        .keep<T>(found.records, found.tiling, tile, shared.room, Memory(found.tensors, tile));
    sync_warp();
    if (lane_index() == 0) own.held = kept;
  }

  // `markings` has a bit for each one to test.
  RLE_DEVICE void test(Shared& shared, const WarpTile& tile, uint32_t markings) const {
    constexpr Predicate kEnds = kBools ? Predicate::kEndsBoolRun : Predicate::kEndsRun;
    const T all = narrow_bits<T>({~uint64_t{0}, ~uint64_t{0}});
    const T beyond = kBools ? T{} : narrow_bits<T>({~flag_bit.low, ~flag_bit.high});
    for_each_page<T>(tile, [&](const WarpTile& page, int start) {
      const Memory elements(found.tensors, page);
      RLE_NO_UNROLL
      for (int marking = 0; marking < blob::kMarkings; ++marking) {
        uint32_t* words = shared.words[marking] + start / kWordBits;
        if ((markings >> marking & 1) == 0) continue;
        if (marking == blob::kRunEnd) {
          Masker<kEnds, T, Memory>{elements, elements, T{}}.mask(page, shared.room, words);
        } else {
          const T bits = marking == blob::kAnyBit ? all : beyond;
          Masker<Predicate::kAnyBit, T, Memory>{elements, elements, bits}.mask(page, shared.room,
                                                                               words);
        }
      }
    });
  }

  // Loads the words that the blob needs from the tile's record. Returns a bit for each marking that
  // the record lacks.
  RLE_DEVICE uint32_t recall(Shared& shared, const WarpTile& tile, const TileSummaries& own) const {
    const blob::Payload& payload = payloads[tile.item];
    if (payload.method == blob::Method::kRaw) return 0;
    const blob::Marking held = own.held;
    const int count = own.of[held].count;
    uint32_t missing = 0;
    RLE_NO_UNROLL
    for (int marking = 0; marking < blob::kMarkings; ++marking) {
      if (marking != payload.marking() && (marking != blob::kAnyBit || payload.flags == nullptr))
        continue;
      // Without flags among its elements, a tile's two sparse markings are the same.
      const int wanted = own.of[marking].count;
      const bool is_held =
          marking == held || (marking != blob::kRunEnd && held != blob::kRunEnd && wanted == count);
      if (wanted > 0 && !is_held) {
        missing |= 1U << marking;
      } else if (payload.flags != nullptr) {
        recall_words(found.records.of(found.tiling, tile, wanted), wanted, tile.size,
                     shared.words[marking]);
      }
    }
    return missing;
  }
};

// A warp compares a tile with its base, and adds the base's checksum.
template <Predicate kPredicate, class T, bool kPacked>
struct SurveyChangesKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr int kResidentThreads = tuning::resident_threads(kPacked, kPacked ? 64 : 128);

  struct Shared {
    uint32_t words[kBlobTileWords];
    MaskRoom<T, kPageSize<T>, kBlobTileSize> room;
  };

  Surveyed found;
  Tensors bases;
  blob::Survey* surveys;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = found.tiling[index];
    uint64_t sum = 0;
    for_each_page<T>(tile, [&](const WarpTile& page, int start) {
      const Memory old(bases, page);
      Masker<kPredicate, T, Memory>{Memory(found.tensors, page), old, T{}}.mask(
          page, shared.room, shared.words + start / kWordBits);
      sum += checksum_page<T>(bases, old, page);
    });
    const MaskedTile masked(shared.words, tile.size);
    const auto summary =
        summarize(shared.words, tile.size, masked.marks(), blob::bias_of(blob::kAnyBit));
    if (lane_index() == 0) {
      found.summaries[index].of[blob::kAnyBit] = summary;
      atomic_add(&surveys[tile.item].base_checksum, sum);
    }
    masked.keep<T>(found.records, found.tiling, tile, shared.room, Memory(found.tensors, tile));
  }
};

// The source, the way to combine, and the sink of a scan of one marking's summaries. The sink
// writes each item's total to `surveys`, or else fills in `running` where that marking was chosen.
struct SummaryScan {
  const TileSummaries* summaries;
  blob::Marking marking;
  blob::Survey* surveys;
  const blob::Payload* payloads;
  blob::Summary* running;

  RLE_HOST_DEVICE blob::Summary operator()(int64_t index, const Tile& tile) const {
    return blob::Summary::of(summaries[index].of[marking], tile.begin);
  }
  RLE_HOST_DEVICE blob::Summary operator()(const blob::Summary& a, const blob::Summary& b) const {
    return a.then(b, blob::bias_of(marking));
  }
  RLE_HOST_DEVICE void operator()(int64_t index, const Tile& tile,
                                  const blob::Summary& summary) const {
    if (surveys == nullptr) {
      if (payloads[tile.item].marking() == marking) running[index] = summary;
    } else if (tile.ends_item) {
      surveys[tile.item].summaries[marking] = summary;
    }
  }
};

}  // namespace rle::cuda
