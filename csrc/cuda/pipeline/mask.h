// Step 1: one bit for each element, and a count for each tile.
#pragma once

#include "cuda/pipeline/compact.h"
#include "cuda/pipeline/records.h"
#include "cuda/pipeline/scan.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

// The shared memory in which a warp tests up to kTested elements at a time, and compacts a sparse
// tile of kTileSize.
template <class T, int kTested, int kTileSize = kTested>
union MaskRoom {
  Pieces<T, kTested> pieces;
  Positions<kTileSize / tuning::kSparseOneIn> positions;
};

// Tests elements with the whole warp. `others` is only read if the predicate has a reference.
template <Predicate kPredicate, class T, class Memory>
struct Masker {
  static constexpr bool kReadsNext = ends_runs(kPredicate);
  static constexpr bool kReadsReference = has_reference(kPredicate);

  // A second tensor takes twice the registers.
  static constexpr int kLoads = max_of(tuning::kMaskLoads / (kReadsReference ? 2 : 1), 1);
  static constexpr int kLoadSize = kWarpThreads * kLanes<T>;

  const Memory& elements;
  const Memory& others;
  T constant;

  // Fills in the tile's words, for all lanes to read.
  template <class Room>
  RLE_DEVICE void mask(const WarpTile& tile, Room& room, uint32_t* words) const {
    const int in_vectors = vector_words(tile);
    read_vectors(in_vectors * kWordBits, [&](int piece, const Vector& vector, const Vector& other) {
      room.pieces.set(piece, test_lanes<kPredicate, T>(vector, other));
    });
    sync_warp();
    RLE_NO_UNROLL
    for (int word = lane_index(); word < in_vectors; word += kWarpThreads) {
      words[word] = room.pieces.word(word);
    }
    read_elements(tile, in_vectors, [&](int word, bool exists, T /*element*/, bool is_marked) {
      const uint32_t bits = ballot(exists && is_marked);
      if (lane_index() == 0) words[word] = bits;
    });
    sync_warp();
  }

  // How many elements the item has from the tile on, capped at the tile's size plus the read
  // margin.
  RLE_DEVICE static int left_of(const WarpTile& tile) {
    return static_cast<int>(min_of<int64_t>(tile.left, tile.size + kReadMargin<T>));
  }

  // Vectors stop short of the item's end, so that they need no bounds checks.
  RLE_DEVICE int vector_words(const WarpTile& tile) const {
    const bool reads_vectors = elements.reads_vectors() && others.reads_vectors();
    return reads_vectors ? max_of(left_of(tile) - kReadMargin<T>, 0) / kWordBits : 0;
  }

  // The next lane's `element`. The last lane gets the first lane's `one_load_later`.
  RLE_DEVICE static T next_element(T element, T one_load_later) {
    return shuffle(lane_index() == 0 ? one_load_later : element, lane_index() + 1);
  }

  // Calls visit(its index, vector, what to test that against) for each vector before `end`, and for
  // a few more.
  template <class Visit>
  RLE_DEVICE void read_vectors(int end, const Visit& visit) const {
    const Vector constants = repeated(constant);
    RLE_NO_UNROLL
    for (int start = 0; start < end; start += kLoads * kLoadSize) {
      const auto first_of = [&](int load) {
        return min_of(start + load * kLoadSize + lane_index() * kLanes<T>, end);
      };
      typename Memory::Read reads[kLoads];
      typename Memory::Read other_reads[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        reads[load] = elements.start_read(first_of(load));
        if (kReadsReference) other_reads[load] = others.start_read(first_of(load));
      }
      T later = kReadsNext ? elements.read_one(min_of(start + kLoads * kLoadSize, end)) : T{};
      RLE_UNROLL
      for (int load = kLoads - 1; load >= 0; --load) {
        const Vector vector = elements.finish_read(reads[load], first_of(load));
        Vector other = constants;
        if (kReadsReference) other = others.finish_read(other_reads[load], first_of(load));
        if (kReadsNext) other = shift_in(vector, next_element(get_lane<T>(vector, 0), later));
        later = get_lane<T>(vector, 0);
        visit(start / kLanes<T> + load * kWarpThreads + lane_index(), vector, other);
      }
    }
  }

  // Calls visit(word, whether the lane has an element, that element, whether it is a mark) with the
  // whole warp, from `first_word` on. Each element is loaded one turn before its test, so the first
  // turn only loads.
  template <class Visit>
  RLE_DEVICE void read_elements(const WarpTile& tile, int first_word, const Visit& visit) const {
    const int begin = first_word * kWordBits;
    const int end = tile.size;
    const int left = left_of(tile);
    if (begin == end) return;
    T element{};
    T other = constant;
    RLE_NO_UNROLL
    for (int start = begin - kWordBits; start < end; start += kWordBits) {
      const int index = start + lane_index();
      const bool has_later = index + kWordBits < left;
      const T later = has_later ? elements[index + kWordBits] : T{};
      if (kReadsNext) other = next_element(element, later);
      const bool ends_item = kReadsNext && index + 1 == left;
      if (start >= begin)
        visit(start / kWordBits, index < end, element,
              ends_item || passes<kPredicate>(element, other));
      element = later;
      if (kReadsReference && has_later) other = others[index + kWordBits];
    }
  }
};

// Counts the marks in a tile's words, and leaves its record. Each call needs the whole warp.
class MaskedTile {
 public:
  // Each lane takes words that follow each other, so that one scan places all marks.
  RLE_DEVICE MaskedTile(const uint32_t* words, int size) : words_(words), size_(words_in(size)) {
    const int lane_words = (size_ + kWarpThreads - 1) / kWarpThreads;
    first_word_ = lane_index() * lane_words;
    RLE_NO_UNROLL
    for (int word = 0; word < lane_words && first_word_ + word < size_; ++word) {
      const uint32_t bits = words[first_word_ + word];
      lane_count_ += count_bits(bits);
      used_words_ |= bits != 0 ? 1U << word : 0;
    }
    const int last_word = first_word_ + highest_bit(used_words_);
    const int reach =
        lane_count_ > 0 ? last_word * kWordBits + highest_bit(words[last_word]) + 1 : 0;
    marks_ = {static_cast<int>(warp_sum(lane_count_)), static_cast<int>(warp_max(reach)) - 1};
  }

  RLE_DEVICE TileMarks marks() const { return marks_; }

  // See Note [Records] in records.h.
  template <class T, class Room, class Memory>
  RLE_DEVICE void keep(const Records& records, const Tiling& tiling, const WarpTile& tile,
                       Room& room, const Memory& elements) const {
    if (marks_.count == 0) return;
    const Record record = records.of(tiling, tile, marks_.count);
    if (!record.sparse) {
      RLE_NO_UNROLL
      for (int word = lane_index(); word < size_; word += kWarpThreads)
        record.words()[word] = words_[word];
      return;
    }
    auto end = static_cast<int>(warp_inclusive_sum(lane_count_));
    RLE_NO_UNROLL
    for (uint32_t left = used_words_; left != 0;) {
      const int word = highest_bit(left);
      const uint32_t bits = words_[first_word_ + word];
      room.positions.list(bits, (first_word_ + word) * kWordBits, end);
      end -= count_bits(bits);
      left ^= 1U << word;
    }
    sync_warp();
    RLE_NO_UNROLL
    for (int slot = lane_index(); slot < marks_.count; slot += kWarpThreads) {
      const int position = room.positions.at(slot);
      record.positions()[slot] = static_cast<uint16_t>(position);
      if (records.value_width > 0) record.values<T>()[slot] = elements[position];
    }
  }

 private:
  const uint32_t* words_;
  int size_;
  int first_word_;
  int lane_count_ = 0;
  uint32_t used_words_ = 0;
  TileMarks marks_{};
};

// A warp takes a tile.
template <Predicate kPredicate, class T, bool kPacked>
struct MaskKernel {
  using Memory = TileMemory<T, kPacked>;
  static constexpr bool kIsThresholded =
      kPredicate == Predicate::kAbove || kPredicate == Predicate::kAboveFnuz;
  static constexpr int kStridedRegisters = has_reference(kPredicate) ? 128 : 80;
  static constexpr int kResidentThreads =
      tuning::resident_threads(kPacked, kPacked ? 40 : kStridedRegisters);

  struct Shared {
    uint32_t words[kMaxTileSize<T> / kWordBits];
    MaskRoom<T, kMaxTileSize<T>> room;
  };

  WarpTiling tiling;
  Selector selector;
  Tensors tested;
  Tensors reference;
  Records records;
  TileMarks* tiles;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = tiling[index];
    if (tile.left <= 0) {  // In the padding of a ragged item.
      if (lane_index() == 0) tiles[index] = {0, -1};
      return;
    }
    const Memory elements(tested, tile);
    const Memory others(has_reference(kPredicate) ? reference : tested, tile);
    const T constant = narrow_bits<T>(kIsThresholded ? selector.constant() : selector.bits);
    Masker<kPredicate, T, Memory>{elements, others, constant}.mask(tile, shared.room, shared.words);
    const MaskedTile masked(shared.words, tile.size);
    if (lane_index() == 0) tiles[index] = masked.marks();
    masked.keep<T>(records, tiling, tile, shared.room, elements);
  }
};

// Masks all tiles, and reports a threshold even if there are none.
template <class Kernel>
struct MaskTiles : WarpTasks<Kernel> {
  MarkReport* report;  // Or null.

  RLE_DEVICE void operator()(typename WarpTasks<Kernel>::Shared& shared) const {
    if (Kernel::kIsThresholded && report != nullptr && block_index() == 0 && thread_index() == 0) {
      report->threshold = this->kernel.selector.threshold.load();
    }
    WarpTasks<Kernel>::operator()(shared);
  }
};

}  // namespace rle::cuda
