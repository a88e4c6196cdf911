// Step 3: from bits to positions.
#pragma once

#include "cuda/pipeline/predicates.h"

namespace rle::cuda {

// The positions of up to kCapacity marks, in shared memory.
template <int kCapacity>
class Positions {
 public:
  // Lists a word whose first element is at `first`, in the slots before `end`.
  RLE_DEVICE void list(uint32_t word, int first, int end) {
    RLE_NO_UNROLL
    while (word != 0) {
      // Finding the highest bit takes one instruction, and the lowest two.
      const int bit = highest_bit(word);
      at(--end) = static_cast<uint16_t>(first + bit);
      word ^= 1U << bit;
    }
  }

  // Lists a word of each lane, for all lanes to read. Returns how many marks they have.
  RLE_DEVICE int list_warp(uint32_t word, int first) {
    const auto end = static_cast<int>(warp_inclusive_sum(count_bits(word)));
    list(word, first, end);
    sync_warp();
    return shuffle(end, kWarpThreads - 1);
  }

  RLE_DEVICE uint16_t& at(int slot) { return slots_[padded(slot)]; }

  // The slots `slot`, `slot + 32`, and so on. `slot` may be negative, if row 0 is not read.
  struct Column {
    const uint16_t* slots;
    int first;

    RLE_DEVICE int operator[](int row) const { return slots[first + row * padded(kWarpThreads)]; }
  };
  RLE_DEVICE Column column(int slot) const { return {slots_, padded(slot)}; }

 private:
  // Without a gap after every 32 slots, threads with full words would all write to two banks.
  RLE_HOST_DEVICE static constexpr int padded(int slot) { return slot + (slot >> 5) * 2; }

  uint16_t slots_[kCapacity + kCapacity / 16];
};

}  // namespace rle::cuda
