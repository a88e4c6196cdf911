// Step 1: one bit for each element, and a count for each tile.
#pragma once

#include <type_traits>

#include "core/selector.h"
#include "cuda/scan.h"
#include "cuda/staging.h"

namespace rle::cuda {

// Threads load neighbouring vectors, so that a warp reads 512 bytes in a row. Each vector gives a
// piece of a word, and the pieces meet in shared memory.
template <Test kTest, class T>
struct MaskKernel {
  using Piece = std::conditional_t<sizeof(T) == 1, uint16_t, uint8_t>;
  static constexpr int kPiecesPerWord = kWordBits / kLanes<T>;

  struct Shared {
    alignas(16) Piece pieces[kTileSize / kLanes<T>];
  };

  Tiling tiling;
  Selector selector;
  Operand tested;
  Operand reference;
  uint32_t* bits;
  TileMarks* tiles;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const TileView<T> elements(tested, tiling.items, tile);
    const TileView<T> others(kTest == Test::kDiffers ? reference : tested, tiling.items, tile);
    if (tile.size == kTileSize && elements.vectors() != nullptr && others.vectors() != nullptr) {
      test_packed(shared, tile, elements.vectors(), others.vectors());
    } else {
      test_any(shared, tile, elements, others);
    }
    sync_block();

    const int first = thread_index() * kWordBits;
    const uint32_t word = first < tile.size ? join_pieces(shared, tile, first) : 0;
    if (first < tile.size) bits[tiling.first_word(tile, kWordBits) + thread_index()] = word;
    const TileMarks mine{count_bits(word), word != 0 ? first + highest_bit(word) : -1};
    const TileMarks all = block_reduce(mine, JoinMarks{});
    if (thread_index() == 0) tiles[index] = all;
  }

  RLE_DEVICE T constant() const {
    if constexpr (kTest == Test::kAbove || kTest == Test::kAboveFnuz) {
      return narrow_bits<T>(selector.constant());
    } else {
      return narrow_bits<T>(selector.bits);
    }
  }

  RLE_DEVICE static bool has_element(const Tile& tile, int index) {
    return index < tile.size || !tile.ends_item;
  }

  // `others` holds the next or reference elements, for the tests that have them.
  RLE_DEVICE static Piece test_vector(const Vector& elements, const Vector& others, T constant) {
    constexpr bool kPaired = kTest == Test::kEndsRun || kTest == Test::kDiffers;
    uint32_t piece = 0;
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const T other = kPaired ? get_lane<T>(others, lane) : constant;
      piece |= (passes<kTest>(get_lane<T>(elements, lane), other) ? 1U : 0U) << lane;
    }
    return static_cast<Piece>(piece);
  }

  // Issues several loads before it uses the first, to keep the memory system busy.
  RLE_DEVICE void test_packed(Shared& shared, const Tile& tile, const T* elements,
                              const T* others) const {
    constexpr int kInFlight = lesser(kPiecesPerWord, 4);
    const T compared = constant();
    RLE_NO_UNROLL
    for (int round = 0; round < kPiecesPerWord; round += kInFlight) {
      Vector loaded[kInFlight];
      Vector paired[kInFlight] = {};
      T next[kInFlight] = {};
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        const int first = ((round + load) * kBlockThreads + thread_index()) * kLanes<T>;
        loaded[load] = load_vector(elements + first);
        if (kTest == Test::kDiffers) paired[load] = load_vector(others + first);
        if (kTest == Test::kEndsRun && has_element(tile, first + kLanes<T>)) {
          next[load] = elements[first + kLanes<T>];
        }
      }
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        if (kTest == Test::kEndsRun) paired[load] = shift_in(loaded[load], next[load]);
        shared.pieces[(round + load) * kBlockThreads + thread_index()] =
            test_vector(loaded[load], paired[load], compared);
      }
    }
  }

  RLE_DEVICE void test_any(Shared& shared, const Tile& tile, const TileView<T>& elements,
                           const TileView<T>& others) const {
    const T compared = constant();
    const int pieces = (tile.size + kWordBits - 1) / kWordBits * kPiecesPerWord;
    RLE_NO_UNROLL
    for (int piece = thread_index(); piece < pieces; piece += kBlockThreads) {
      const int first = piece * kLanes<T>;
      const Vector loaded = elements.load(first);
      Vector paired{};
      if (kTest == Test::kDiffers) paired = others.load(first);
      if (kTest == Test::kEndsRun) {
        const int next = first + kLanes<T>;
        paired = shift_in(loaded, has_element(tile, next) ? elements[next] : T{});
      }
      shared.pieces[piece] = test_vector(loaded, paired, compared);
    }
  }

  RLE_DEVICE static uint32_t join_pieces(const Shared& shared, const Tile& tile, int first) {
    uint32_t word = 0;
    RLE_UNROLL
    for (int piece = 0; piece < kPiecesPerWord; ++piece) {
      word |= uint32_t{shared.pieces[thread_index() * kPiecesPerWord + piece]}
              << (piece * kLanes<T>);
    }
    const int left = tile.size - first;
    if (left > kWordBits) return word;
    if (kTest == Test::kEndsRun && tile.ends_item) word |= 1U << (left - 1);
    return word & ~0U >> (kWordBits - left);
  }
};

}  // namespace rle::cuda
