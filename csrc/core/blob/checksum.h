// Note [Checksum]
// Bytes are read as 64-bit words, in pages. Each word is mixed with a key for its place in the
// page, each page's sum with the page's number, and the results are added. Sums may be taken in
// any order, so vectors, threads and GPU blocks all agree. docs/formats.md has the definition, and
// shows why no change within one 32-bit word can go unnoticed.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/bits.h"
#include "core/integers.h"

namespace rle::blob {

inline constexpr int kPageWords = 512;
inline constexpr int kPageBytes = kPageWords * 8;

// One step of SplitMix64, which is a bijection.
RLE_HOST_DEVICE constexpr uint64_t scramble(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

RLE_HOST_DEVICE constexpr uint64_t word_term(uint64_t word, uint64_t key) {
  const uint64_t keyed = word ^ key;
  return keyed + (keyed & 0xFFFFFFFF) * (keyed >> 32);
}

RLE_HOST_DEVICE constexpr uint64_t page_term(uint64_t sum, int64_t page) {
  return scramble(sum + scramble(page));
}

// Where the terms of an item's pages are added up. A kernel that has just written whole pages of a
// large blob may add their terms while the pages are in the cache. It then marks them as done.
struct PageSums {
  uint64_t* total = nullptr;
  const char* blob = nullptr;
  uint8_t* done = nullptr;  // A flag for each page. Null if no page is added early.
};

struct PageKeys {
  alignas(64) uint64_t keys[kPageWords]{};

  constexpr PageKeys() {
    for (int word = 0; word < kPageWords; ++word) keys[word] = scramble(word);
  }
};

inline constexpr PageKeys kPageKeys{};

// The terms of a page's words from byte `begin` to byte `end`. The last word is filled with zeros.
template <bool kBools = false>
uint64_t sum_words(const char* page, int begin, int end) {
  uint64_t sum = 0;
  uint64_t word = 0;
  for (; begin + 8 <= end; begin += 8) {
    std::memcpy(&word, page + begin, 8);
    sum += word_term(kBools ? as_bools(word) : word, kPageKeys.keys[begin / 8]);
  }
  if (begin == end) return sum;
  word = 0;
  std::memcpy(&word, page + begin, end - begin);
  return sum + word_term(kBools ? as_bools(word) : word, kPageKeys.keys[begin / 8]);
}

// The checksum of host bytes that begin at page `page`. `sum_page(data, bytes)` adds up one page.
template <class SumPage>
[[gnu::always_inline]] inline uint64_t sum_pages(const char* data, int64_t bytes, int64_t page,
                                                 const SumPage& sum_page) {
  uint64_t sum = 0;
  for (int64_t done = 0; done < bytes; done += kPageBytes) {
    const auto size = static_cast<int>(min_of<int64_t>(bytes - done, kPageBytes));
    sum += page_term(sum_page(data + done, size), page++);
  }
  return sum;
}

}  // namespace rle::blob
