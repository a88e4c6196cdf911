// Shuffle controls, indexed by eight mask bits.
#pragma once

#include <cstdint>

namespace rle::cpu {

// Row b lists the positions of the set bits of b. With kParts above 1 each position becomes that
// many consecutive indices, to move elements that are wider than the shuffle's lanes.
template <class Index, int kBits, int kParts = 1>
struct BitTable {
  alignas(64) Index rows[1 << kBits][kBits * kParts]{};

  constexpr BitTable() {
    for (int bits = 0; bits < 1 << kBits; ++bits) {
      int used = 0;
      for (int index = 0; index < kBits * kParts; ++index) {
        if ((bits >> (index / kParts) & 1) != 0) rows[bits][used++] = static_cast<Index>(index);
      }
    }
  }
};

template <class Index, int kBits, int kParts = 1>
inline constexpr BitTable<Index, kBits, kParts> kBitTable{};

}  // namespace rle::cpu
