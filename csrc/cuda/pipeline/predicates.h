// The tests of core/selector.h on whole vectors, and the way from their results to words of bits.
#pragma once

#include <type_traits>

#include "core/selector.h"
#include "cuda/vectors.h"

namespace rle::cuda {

inline constexpr int kWordBits = 32;

RLE_DEVICE int words_in(int bits) { return (bits + kWordBits - 1) / kWordBits; }

// A word with `value` in each of its bytes or halves.
template <class T>
RLE_HOST_DEVICE constexpr uint32_t in_each_lane(uint32_t value) {
  return value * (sizeof(T) == 1 ? 0x01010101U : 0x00010001U);
}

// Does `passes` for four bytes or two halves at once, and sets the top bit of those that pass.
// Adding to the lower bits of a lane carries into its top bit, and never beyond.
template <Predicate kPredicate, class T>
RLE_DEVICE uint32_t test_word(uint32_t elements, uint32_t others) {
  constexpr uint32_t kTop = in_each_lane<T>(1U << (8 * sizeof(T) - 1));
  constexpr uint32_t kLow = ~kTop;
  const auto nonzero = [](uint32_t word) { return (((word & kLow) + kLow) | word) & kTop; };
  if constexpr (compares_bools(kPredicate)) {
    return nonzero(elements) ^ nonzero(others);
  } else if constexpr (is_paired(kPredicate)) {
    return nonzero(elements ^ others);
  } else if constexpr (kPredicate == Predicate::kAnyBit) {
    return nonzero(elements & others);
  } else {
    static_assert(kPredicate == Predicate::kAbove || kPredicate == Predicate::kAboveFnuz);
    // A limit of -1 lets everything pass.
    const uint32_t magnitudes = elements & kLow;
    const uint32_t above = (magnitudes + (~others & kLow)) | others;
    return (kPredicate == Predicate::kAboveFnuz ? above | (elements & ~(magnitudes + kLow))
                                                : above) &
           kTop;
  }
}

// One bit for each lane of words in which only top bits are set.
template <class T>
RLE_DEVICE uint32_t gather_top_bits(const Vector& tops) {
  const uint32_t* words = tops.words;
  if constexpr (sizeof(T) == 1) {
    const uint32_t high = dot_bytes(words[2], 0x08040201, dot_bytes(words[3], 0x80402010, 0));
    return dot_bytes(words[0], 0x08040201, dot_bytes(words[1], 0x80402010, high << 8)) >> 7;
  } else {
    uint32_t sum = 0;
    RLE_UNROLL
    for (int word = 0; word < 4; ++word) sum = dot_bytes(words[word], 0x02000100U << 2 * word, sum);
    return sum >> 7;
  }
}

// One bit for each lane. `others` holds the next or reference elements, or the constant repeated.
template <Predicate kPredicate, class T>
RLE_DEVICE uint32_t test_lanes(const Vector& elements, const Vector& others) {
  if constexpr (sizeof(T) <= 2) {
    Vector tops;
    RLE_UNROLL
    for (int word = 0; word < 4; ++word) {
      tops.words[word] = test_word<kPredicate, T>(elements.words[word], others.words[word]);
    }
    return gather_top_bits<T>(tops);
  } else {
    uint32_t bits = 0;
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      bits |= passes<kPredicate>(get_lane<T>(elements, lane), get_lane<T>(others, lane))
                  ? 1U << lane
                  : 0;
    }
    return bits;
  }
}

// Neighbouring threads test neighbouring vectors, so each has only a piece of a word. The pieces
// of up to kElements elements meet here, in shared memory.
template <class T, int kElements>
class Pieces {
 public:
  RLE_DEVICE void set(int vector, uint32_t bits) { pieces_[vector] = static_cast<Piece>(bits); }

  RLE_DEVICE uint32_t word(int index) const {
    const uint32_t* quads = reinterpret_cast<const uint32_t*>(pieces_) + index * kQuads;
    if constexpr (kQuads == 1) {
      return *quads;
    } else {
      uint32_t bits = 0;
      RLE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        constexpr uint32_t kWeights = 1 | 1 << (8 + kLanes<T>);
        const uint32_t high = dot_bytes(quads[quad], kWeights << 16, 0) << 2 * kLanes<T>;
        bits |= dot_bytes(quads[quad], kWeights, high) << 4 * kLanes<T> * quad;
      }
      return bits;
    }
  }

 private:
  using Piece = std::conditional_t<sizeof(T) == 1, uint16_t, uint8_t>;

  // How many 32-bit words the pieces of one word of bits take up.
  static constexpr int kQuads = kWordBits / kLanes<T> * sizeof(Piece) / 4;

  alignas(Vector) Piece pieces_[kElements / kLanes<T>];
};

}  // namespace rle::cuda
