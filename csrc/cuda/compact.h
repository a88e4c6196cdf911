// Step 3: from a tile's bits to positions.
#pragma once

#include "cuda/scan.h"

namespace rle::cuda {

// Each thread gives its word. Afterwards `positions` lists the set bits of all, in order.
RLE_DEVICE void compact_tile(uint32_t word, uint16_t* positions) {
  int total = 0;
  int slot = block_exclusive_scan(count_bits(word), 0, Sum{}, total);
  for (; word != 0; word &= word - 1) {
    positions[slot++] = static_cast<uint16_t>(thread_index() * kWordBits + lowest_bit(word));
  }
  sync_block();
}

}  // namespace rle::cuda
