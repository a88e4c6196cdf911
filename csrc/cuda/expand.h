// Decoding: from the entries that meet a tile of the output to its elements. A block's work grows
// with its own tile alone, so one huge run and many tiny ones both fill the device.
#pragma once

#include "cuda/index.h"

namespace rle::cuda {

// At most 32 KiB of shared memory, and at most one word of heads for each thread.
template <class T>
inline constexpr int kOutputTileSize = lesser<int>(kBlockThreads * 32, (32 << 10) / sizeof(T));

// The runs of one tile, in shared memory. Only the head of each, its first element, is written.
template <class T>
struct RunHeads {
  static constexpr int kWords = kOutputTileSize<T> / 32;

  T values[kOutputTileSize<T>];
  uint32_t bits[kWords];
  int head_before[kWords];  // The last head in earlier words.

  // The whole block calls this. A run holds value_of(entry), and what no run reaches holds `rest`.
  // Returns the place of the last head.
  template <class ValueOf>
  RLE_DEVICE int find(const Line& line, const Tile& tile, const ValueOf& value_of, T rest) {
    const int word = thread_index();
    if (word < kWords) bits[word] = 0;
    sync_block();
    const int reached = line.visit_elements(tile, [&](int64_t entry, int64_t start, int64_t) {
      add_head(static_cast<int>(greater<int64_t>(start, 0)), value_of(entry));
    });
    if (word == 0 && reached < tile.size) add_head(reached, rest);
    sync_block();

    const int mine = word < kWords && bits[word] != 0 ? word * 32 + highest_bit(bits[word]) : 0;
    int last = 0;
    const int before = block_exclusive_scan(mine, 0, Greatest{}, last);
    if (word < kWords) head_before[word] = before;
    sync_block();
    return last;
  }

  RLE_DEVICE void add_head(int place, T value) {
    values[place] = value;
    atomic_or(&bits[place / 32], 1U << (place % 32));
  }

  // Bit 0 tells of `place`, and the higher ones of the rest of its word.
  RLE_DEVICE uint32_t heads_from(int place) const { return bits[place / 32] >> (place % 32); }

  RLE_DEVICE T value_at(int place) const {
    const uint32_t earlier = bits[place / 32] & ~0U >> (31 - place % 32);
    return values[earlier != 0 ? place / 32 * 32 + highest_bit(earlier) : head_before[place / 32]];
  }
};

template <class T>
struct ExpandRunsKernel {
  using Shared = RunHeads<T>;
  Line line;
  Tiling tiling;
  Operand dense;

  RLE_DEVICE void operator()(Shared& runs, int64_t index) const {
    const Tile tile = tiling.tile(index);
    runs.find(line, tile, [this](int64_t entry) { return line.entries.values.at<T>(entry); }, T{});

    const TileView<T> out(dense, tiling.items, tile);
    for (int first = thread_index() * kLanes<T>; first < tile.size;
         first += kBlockThreads * kLanes<T>) {
      const uint32_t heads = runs.heads_from(first);
      T value = runs.value_at(first);
      Vector vector{};
      RLE_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        if (lane > 0 && (heads >> lane & 1) != 0) value = runs.values[first + lane];
        set_lane(vector, lane, value);
      }
      out.store(first, vector);
    }
  }
};

template <class T>
struct ExpandSparseKernel {
  struct Shared {
    alignas(Vector) T elements[kOutputTileSize<T>];
  };
  Line line;
  Tiling tiling;
  Operand dense;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const Tile tile = tiling.tile(index);
    const int mine = thread_index() * kLanes<T>;
    for (int first = mine; first < tile.size; first += kBlockThreads * kLanes<T>) {
      store_vector(shared.elements + first, Vector{});
    }
    sync_block();
    line.visit_elements(tile, [&](int64_t entry, int64_t, int64_t end) {
      if (end <= tile.size) shared.elements[end - 1] = line.entries.values.at<T>(entry);
    });
    sync_block();
    const TileView<T> out(dense, tiling.items, tile);
    for (int first = mine; first < tile.size; first += kBlockThreads * kLanes<T>) {
      out.store(first, load_vector(shared.elements + first));
    }
  }
};

}  // namespace rle::cuda
