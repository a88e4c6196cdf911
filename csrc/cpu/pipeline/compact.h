// Step 3: from a tile's bits to positions, and from those to lengths or gaps.
#pragma once

#include <cstring>

#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

// Writes kAlways positions whether the word has them or not, as a branch on each bit mispredicts.
template <class Simd, int kAlways>
[[gnu::always_inline]] inline uint16_t* walk_bits(uint64_t word, int base, uint16_t* out) {
  uint16_t* const end = out + Simd::count_bits(word);
  do {
#pragma GCC unroll 8
    for (int index = 0; index < kAlways; ++index) {
      out[index] = static_cast<uint16_t>(base + Simd::lowest_bit(word));
      word &= word - 1;
    }
    out += kAlways;
  } while (word != 0);
  return end;
}

template <class Simd>
bool is_dense(int size, int count) {
  return count * kWordBits > Simd::kListAboveBitsPerWord * size;
}

// Drops the empty bytes of the mask, and so leaves far fewer words to list, with no branch on a
// bit.
template <class Simd>
void list_used_bytes(const uint64_t* bits, int words, uint16_t* out) {
  uint8_t used[kMaxTileSize / 8 + kPositionSlack];
  uint16_t origins[kMaxTileSize / 8 + kPositionSlack];
  int64_t count = 0;
  int word = 0;
  for (; word + 8 <= words; word += 8) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(bits + word);
    const uint64_t nonzero_bytes =
        Simd::template test<Predicate::kAnyBit, uint8_t>(bytes, nullptr, 0xFF);
    count += Simd::compress_and_list(bytes, nonzero_bytes, used + count, 8 * word, origins + count);
  }
  std::memset(used + count, 0, 8);
  for (int64_t first = 0; first < count; first += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, used + first, 8);
    out = Simd::list_bytes(eight, origins + first, out);
  }
  for (; word < words; ++word) out = Simd::list_bits(bits[word], word * kWordBits, out);
}

template <class Simd>
void compact_tile(const uint64_t* bits, int size, int count, uint16_t* out) {
  const int words = (size + kWordBits - 1) / kWordBits;
  int word = 0;
  if (is_dense<Simd>(size, count)) {
    for (; word < words; ++word) out = Simd::list_bits(bits[word], word * kWordBits, out);
    return;
  }
  if constexpr (Simd::kListsBytes) {
    if (16 * count > words) return list_used_bytes<Simd>(bits, words, out);
  }
  if (2 * count < words) {
    // Most words are empty, so a mask of the mask finds the others.
    for (; word + kWordBits <= words; word += kWordBits) {
      uint64_t used =
          Simd::template test<Predicate::kAnyBit, uint64_t>(bits + word, nullptr, ~uint64_t{0});
      for (; used != 0; used &= used - 1) {
        const int used_word = word + Simd::lowest_bit(used);
        out = walk_bits<Simd, 2>(bits[used_word], used_word * kWordBits, out);
      }
    }
  }
  if (2 * count < 3 * words) {
    for (; word < words; ++word) out = walk_bits<Simd, 3>(bits[word], word * kWordBits, out);
  } else {
    for (; word < words; ++word) out = walk_bits<Simd, 6>(bits[word], word * kWordBits, out);
  }
}

template <class Simd, class Step>
void write_tile_steps(const uint16_t* __restrict positions, int count, int64_t previous, int bias,
                      Step* __restrict steps) {
  steps[0] = static_cast<Step>(positions[0] - previous - bias);
  const auto write = [&](int index) __attribute__((always_inline)) {
    steps[index] = static_cast<uint16_t>(positions[index] - positions[index - 1] - bias);
  };
  constexpr int kBlock = 64;
  int done = 1;
  for (; done + kBlock <= count; done += kBlock) {
    prefetch_ahead<kBlock * sizeof(Step)>(steps + done);
    for (int index = 0; index < kBlock; ++index) write(done + index);
  }
  for (; done < count; ++done) write(done);
}

RLE_SIMD_END
