// The SIMD primitives that the generic kernels are written with, in plain C++ that compilers
// vectorise for SSE2 or NEON. Another instruction set derives from this, and replaces what it can
// do faster.
#pragma once

#include <bit>
#include <cstring>

#include "core/blob/checksum.h"
#include "core/selector.h"
#include "cpu/simd/bit_tables.h"

// Primitives are always inlined, so an inherited one is compiled with its caller's features.
#define RLE_SIMD [[gnu::always_inline]] static inline

namespace rle::cpu {

static_assert(std::endian::native == std::endian::little);

struct Portable {
  static constexpr const char* kName = "portable";
  // The size of the vector stores that write decoded elements.
  static constexpr int kStoreBytes = 16;
  // Above this many set bits in a word, list_bits() is faster than a loop over the bits.
  static constexpr int kListAboveBitsPerWord = 4;
  // Whether the instruction set has list_bytes(word, origins, out). That is list_bits() for a word
  // whose byte i was byte origins[i] of the tile. It may read 32 origins.
  static constexpr bool kListsBytes = false;
  // Above 1, the instruction set has compress(elements, word, out), which works on this many
  // elements at once. It copies the marked ones among 64 elements, and may write up to 64.
  // It also has compress_and_list, which does list_bits() too, and returns how many are marked.
  template <class T>
  static constexpr int kCompressLanes = 1;
  // Above 1, the instruction set has these for vectors of so many 32-bit lanes:
  //   lane_bits(flags)              a bit for each lane that is all ones
  //   keep_lanes(lanes, bits, out)  stores a vector that begins with those, and returns their end
  //   look_up(table, indices), store_low_bytes(lanes, out)
  static constexpr int kRansLanes = 1;

  RLE_SIMD int count_bits(uint64_t word) {
#if defined(__x86_64__) && !defined(__POPCNT__)
    // The built-in would be a library call.
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    return static_cast<int>(((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
#else
    return __builtin_popcountll(word);
#endif
  }

  // Like count_bits, for a number below 256.
  RLE_SIMD int count_byte(uint64_t byte) {
    // The product spreads the bits over nibbles, and the second one adds those up.
    return static_cast<int>(((byte * 0x08040201 >> 3 & 0x11111111) * 0x11111111 >> 28) & 0xF);
  }

  // The index of the lowest set bit. The result for 0 is arbitrary.
  RLE_SIMD int lowest_bit(uint64_t word) { return __builtin_ctzll(word | uint64_t{1} << 63); }

  // Tests 64 elements, and returns a bit for each.
  template <Predicate kPredicate, class T>
  RLE_SIMD uint64_t test(const T* elements, const T* other, T constant) {
    constexpr bool kPaired = is_paired(kPredicate);
    uint8_t flags[64];
    for (int index = 0; index < 64; ++index) {
      flags[index] = passes<kPredicate>(elements[index], kPaired ? other[index] : constant);
    }
    uint64_t word = 0;
#pragma GCC unroll 8
    for (int first = 0; first < 64; first += 8) {
      uint64_t eight = 0;
      std::memcpy(&eight, flags + first, 8);
      // The product gathers the lowest bit of each byte in its top byte.
      word |= (eight * 0x0102040810204080 >> 56) << first;
    }
    return word;
  }

  // Writes `base` plus the index of each set bit, and returns the end of what it listed. It may
  // write up to 64 positions.
  RLE_SIMD uint16_t* list_bits(uint64_t word, int base, uint16_t* out) {
    using Eight [[gnu::vector_size(16)]] = uint16_t;
    Eight first = Eight{} + static_cast<uint16_t>(base);
#pragma GCC unroll 8
    for (int byte = 0; byte < 8; ++byte, word >>= 8, first += 8) {
      Eight positions;
      std::memcpy(&positions, kBitTable<uint16_t, 8>.rows[word & 0xFF], 16);
      positions += first;
      std::memcpy(out, &positions, 16);
      out += count_byte(word & 0xFF);
    }
    return out;
  }

  // Sums the checksum terms of one page. See Note [Checksum] in core/blob/checksum.h.
  template <bool kBools>
  RLE_SIMD uint64_t sum_page(const char* page, int bytes) {
    return blob::sum_words<kBools>(page, 0, bytes);
  }

  // Gives each lane values[n], where n is the number of set bits below that lane.
  template <class Lanes, class T>
  RLE_SIMD Lanes ranked(const T* values, uint64_t bits) {
    constexpr int kLanes = sizeof(Lanes) / sizeof(T);
    Lanes lanes;
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = values[kRankTable<uint8_t, kLanes>.rows[bits][lane]];
    }
    return lanes;
  }
};

}  // namespace rle::cpu
