// Step 1: one bit for each element, and a count for each tile.
#pragma once

#include "cuda/pipeline/compact.h"
#include "cuda/pipeline/records.h"
#include "cuda/pipeline/scan.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

// A warp takes a tile, and leaves its record. See Note [Records] in records.h.
template <Predicate kPredicate, class T, bool kPacked>
struct MaskKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr bool kReadsNext = ends_runs(kPredicate);
  static constexpr bool kReadsReference = has_reference(kPredicate);
  static constexpr bool kIsThresholded =
      kPredicate == Predicate::kAbove || kPredicate == Predicate::kAboveFnuz;

  static constexpr int kStridedRegisters = kReadsReference ? 128 : 80;
  static constexpr int kResidentThreads =
      tuning::resident_threads(kPacked, kPacked ? 40 : kStridedRegisters);

  // A second tensor takes twice the registers.
  static constexpr int kLoads = greater(tuning::kMaskLoads / (kReadsReference ? 2 : 1), 1);
  static constexpr int kLoadSize = kWarpThreads * kLanes<T>;

  struct Shared {
    uint32_t words[kMaxTileSize<T> / kWordBits];
    union {
      Pieces<T, kMaxTileSize<T>> pieces;
      Positions<kMaxTileSize<T> / tuning::kSparseOneIn> positions;
    };
  };

  WarpTiling tiling;
  Selector selector;
  Tensors tested;
  Tensors reference;
  Records records;
  TileMarks* tiles;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = tiling[index];
    const Memory elements(tested, tile);
    const Memory others(kReadsReference ? reference : tested, tile);

    // Vectors stop short of the item's end, so that they need no bounds checks.
    const auto left = static_cast<int>(lesser<int64_t>(tile.left, tile.size + kReadMargin<T>));
    const bool reads_vectors = elements.reads_vectors() && others.reads_vectors();
    const int vector_words = reads_vectors ? greater(left - kReadMargin<T>, 0) / kWordBits : 0;
    test_vectors(shared, elements, others, vector_words);
    test_elements(shared, elements, others, vector_words * kWordBits, tile.size, left);
    sync_warp();
    leave_record(shared, elements, tile, index);
  }

  RLE_DEVICE T constant() const {
    return narrow_bits<T>(kIsThresholded ? selector.constant() : selector.bits);
  }

  // What the next lane holds. The last lane gets what the first holds one load later.
  RLE_DEVICE static T next_element(T own, T one_load_later) {
    return shuffle(lane_index() == 0 ? one_load_later : own, lane_index() + 1);
  }

  RLE_DEVICE void test_vectors(Shared& shared, const Memory& elements, const Memory& others,
                               int words) const {
    const int end = words * kWordBits;
    const Vector constants = repeated(constant());
    RLE_NO_UNROLL
    for (int start = 0; start < end; start += kLoads * kLoadSize) {
      const auto first_of = [&](int load) {
        return lesser(start + load * kLoadSize + lane_index() * kLanes<T>, end);
      };
      typename Memory::Read reads[kLoads];
      typename Memory::Read other_reads[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        reads[load] = elements.start_read(first_of(load));
        if (kReadsReference) other_reads[load] = others.start_read(first_of(load));
      }
      T later = kReadsNext ? elements.read_one(lesser(start + kLoads * kLoadSize, end)) : T{};
      RLE_UNROLL
      for (int load = kLoads - 1; load >= 0; --load) {
        const Vector vector = elements.finish_read(reads[load], first_of(load));
        Vector other = constants;
        if (kReadsReference) other = others.finish_read(other_reads[load], first_of(load));
        if (kReadsNext) other = shift_in(vector, next_element(get_lane<T>(vector, 0), later));
        later = get_lane<T>(vector, 0);
        shared.pieces.set(start / kLanes<T> + load * kWarpThreads + lane_index(),
                          test_lanes<kPredicate, T>(vector, other));
      }
    }
    sync_warp();
    RLE_NO_UNROLL
    for (int word = lane_index(); word < words; word += kWarpThreads) {
      shared.words[word] = shared.pieces.word(word);
    }
  }

  // The elements from `begin` to `end`, of the `left` that the item has. Each is loaded one turn
  // before its test, so the first turn only loads.
  RLE_DEVICE void test_elements(Shared& shared, const Memory& elements, const Memory& others,
                                int begin, int end, int left) const {
    if (begin == end) return;
    T element{};
    T other = constant();
    RLE_NO_UNROLL
    for (int start = begin - kWordBits; start < end; start += kWordBits) {
      const int index = start + lane_index();
      const bool has_later = index + kWordBits < left;
      const T later = has_later ? elements[index + kWordBits] : T{};
      if (kReadsNext) other = next_element(element, later);
      const bool ends_item = kReadsNext && index + 1 == left;
      const uint32_t word =
          ballot(index < end && (ends_item || passes<kPredicate>(element, other)));
      if (start >= begin && lane_index() == 0) shared.words[start / kWordBits] = word;
      element = later;
      if (kReadsReference && has_later) other = others[index + kWordBits];
    }
  }

  RLE_DEVICE void leave_record(Shared& shared, const Memory& elements, const WarpTile& tile,
                               int index) const {
    // Each lane takes words that follow each other, so that one scan places all marks.
    const int words = (tile.size + kWordBits - 1) / kWordBits;
    const int lane_words = (words + kWarpThreads - 1) / kWarpThreads;
    const int first_word = lane_index() * lane_words;
    int own = 0;
    uint32_t used_words = 0;
    RLE_NO_UNROLL
    for (int word = 0; word < lane_words && first_word + word < words; ++word) {
      const uint32_t bits = shared.words[first_word + word];
      own += count_bits(bits);
      used_words |= bits != 0 ? 1U << word : 0;
    }
    const int last_word = first_word + highest_bit(used_words);
    const int reach =
        own > 0 ? last_word * kWordBits + highest_bit(shared.words[last_word]) + 1 : 0;
    const TileMarks marks{static_cast<int>(warp_sum(own)), static_cast<int>(warp_max(reach)) - 1};
    if (lane_index() == 0) tiles[index] = marks;
    if (marks.count == 0) return;

    const Record record = records.of(tiling, tile, marks.count);
    if (!record.sparse) {
      RLE_NO_UNROLL
      for (int word = lane_index(); word < words; word += kWarpThreads) {
        record.words()[word] = shared.words[word];
      }
      return;
    }
    RLE_NO_UNROLL
    for (auto end = static_cast<int>(warp_inclusive_sum(own)); used_words != 0;) {
      const int word = highest_bit(used_words);
      const uint32_t bits = shared.words[first_word + word];
      shared.positions.list(bits, (first_word + word) * kWordBits, end);
      end -= count_bits(bits);
      used_words ^= 1U << word;
    }
    sync_warp();
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < marks.count; slot += kWarpThreads) {
      const int position = shared.positions.at(slot);
      record.positions()[slot] = static_cast<uint16_t>(position);
      if (records.value_width > 0) record.values<T>()[slot] = elements[position];
    }
  }
};

// Masks all tiles, and scans them too if they fit one block.
template <class Kernel>
struct MaskLoop : WarpTasks<Kernel> {
  MarkScan scan;

  RLE_DEVICE void operator()(typename WarpTasks<Kernel>::Shared& shared) const {
    MarkReport* report = scan.sink.report;
    if (Kernel::kIsThresholded && report != nullptr && block_index() == 0 && thread_index() == 0) {
      report->threshold = this->kernel.selector.threshold.load();
    }
    this->stride(shared);
    if (scan.fits_one_block()) scan.run_in_block();
  }
};

}  // namespace rle::cuda
