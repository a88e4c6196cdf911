// The parts of a message of rle.sync that a device must handle. rle/sync/_message.py has the rest,
// and docs/formats.md the format.
#pragma once

#include <cstdint>

#include "core/integers.h"

namespace rle::blob {

// Its words may hold anything.
struct Message {
  static constexpr int kSumAt = 1;        // The sum of all words after it.
  static constexpr int kHeadWordsAt = 3;  // Where the first blob begins.
  static constexpr int kSizesAt = 10;     // A word for each blob, with its words in the low half.

  uint64_t* words;
  int64_t size;  // At least kSizesAt.

  // Places outside the message give its first or last word.
  RLE_HOST_DEVICE uint64_t at(uint64_t place) const {
    return words[clamped<int64_t>(static_cast<int64_t>(place), 0, size - 1)];
  }
};

// Gathers all that the host needs of a message, so that it costs one wait: the sum of words, the
// first `head_words`, and a Head for each of `blobs`. The caller guesses both numbers, so Heads
// past the true number of blobs mean nothing.
struct MessageReader {
  static constexpr int kStartWords = 32;  // Of a Head. Its last word follows them.

  Message message;
  int64_t head_words;  // At most the message's size.
  int64_t blobs;
  uint64_t* out = nullptr;

  RLE_HOST_DEVICE int64_t size() const { return 1 + head_words + blobs * (kStartWords + 1); }

  RLE_HOST_DEVICE uint64_t words_of(int64_t blob) const {
    return message.at(Message::kSizesAt + blob) & UINT32_MAX;
  }

  // `through` sums the words of the blobs up to this one.
  RLE_HOST_DEVICE void gather(int64_t blob, uint64_t through) const {
    constexpr int kLoads = 8;
    const uint64_t end = message.words[Message::kHeadWordsAt] + through;
    const uint64_t begin = end - words_of(blob);
    uint64_t* head = out + 1 + head_words + blob * (kStartWords + 1);
    for (int first = 0; first < kStartWords; first += kLoads) {
      uint64_t loaded[kLoads];
      for (int load = 0; load < kLoads; ++load) loaded[load] = message.at(begin + first + load);
      for (int load = 0; load < kLoads; ++load) head[first + load] = loaded[load];
    }
    head[kStartWords] = message.at(end - 1);
  }
};

}  // namespace rle::blob
