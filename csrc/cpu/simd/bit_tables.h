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

// Row b gives each lane the number of set bits of b below it. For kParts, see BitTable.
template <class Index, int kLanes, int kParts>
struct RankTable {
  alignas(64) Index rows[1 << kLanes][kLanes * kParts]{};

  constexpr RankTable() {
    for (unsigned bits = 0; bits < 1 << kLanes; ++bits) {
      for (int index = 0; index < kLanes * kParts; ++index) {
        const int rank = __builtin_popcount(bits & ((1U << index / kParts) - 1));
        rows[bits][index] = static_cast<Index>(rank * kParts + index % kParts);
      }
    }
  }
};

template <class Index, int kLanes, int kParts = 1>
inline constexpr RankTable<Index, kLanes, kParts> kRankTable{};

struct CountTable {
  alignas(64) uint8_t counts[256]{};

  constexpr CountTable() {
    for (unsigned bits = 0; bits < 256; ++bits) counts[bits] = __builtin_popcount(bits);
  }
};

inline constexpr CountTable kCountTable{};

}  // namespace rle::cpu
