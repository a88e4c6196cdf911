// Sixteen bytes in registers, as lanes of one element each.
#pragma once

#include "core/bits.h"
#include "cuda/platform.h"

namespace rle::cuda {

template <class T>
inline constexpr int kLanes = sizeof(Vector) / sizeof(T);

// How many bytes lie between the last multiple of 16 and the address.
RLE_HOST_DEVICE int misalignment(const void* address) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) % sizeof(Vector));
}

RLE_HOST_DEVICE bool is_vector_aligned(const void* address) { return misalignment(address) == 0; }

// `lane` must be a constant after unrolling, or the vector leaves its registers.
template <class T>
RLE_DEVICE T get_lane(const Vector& vector, int lane) {
  if constexpr (sizeof(T) == 16) {
    return {get_lane<uint64_t>(vector, 0), get_lane<uint64_t>(vector, 1)};
  } else if constexpr (sizeof(T) == 8) {
    return uint64_t{vector.words[2 * lane + 1]} << 32 | vector.words[2 * lane];
  } else {
    return static_cast<T>(vector.words[lane * sizeof(T) / 4] >> (lane * sizeof(T) % 4 * 8));
  }
}

// The lane must be zero beforehand.
template <class T>
RLE_DEVICE void set_lane(Vector& vector, int lane, T value) {
  if constexpr (sizeof(T) == 16) {
    set_lane(vector, 0, value.low);
    set_lane(vector, 1, value.high);
  } else if constexpr (sizeof(T) == 8) {
    vector.words[2 * lane] = static_cast<uint32_t>(value);
    vector.words[2 * lane + 1] = static_cast<uint32_t>(value >> 32);
  } else {
    vector.words[lane * sizeof(T) / 4] |= uint32_t{value} << (lane * sizeof(T) % 4 * 8);
  }
}

// Every lane holds `value`.
template <class T>
RLE_DEVICE Vector repeated(T value) {
  Vector vector{};
  RLE_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) set_lane(vector, lane, value);
  return vector;
}

// Moves every lane down by one, and puts `value` in the last.
template <class T>
RLE_DEVICE Vector shift_in(const Vector& vector, T value) {
  const uint32_t* words = vector.words;
  if constexpr (sizeof(T) == 16) {
    return shift_in(shift_in(vector, value.low), value.high);
  } else if constexpr (sizeof(T) == 8) {
    return {{words[2], words[3], static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)}};
  } else {
    const auto join = [](uint32_t low, uint32_t high) {
      return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (8 * sizeof(T)));
    };
    return {{join(words[0], words[1]), join(words[1], words[2]), join(words[2], words[3]),
             join(words[3], value)}};
  }
}

// The 16 bytes from an element that need not be aligned. Loading only starts the reads, so that
// several windows can be in flight. It touches both aligned vectors that the bytes lie in.
template <class T>
class Window {
 public:
  RLE_DEVICE void load(const T* first) {
    skipped_ = misalignment(first);
    const char* aligned = reinterpret_cast<const char*>(first) - skipped_;
    low_ = load_vector(aligned);
    high_ = skipped_ != 0 ? load_vector(aligned + sizeof(Vector)) : Vector{};
  }

  RLE_DEVICE Vector vector() const {
    if (skipped_ == 0) return low_;
    uint32_t words[8];
    RLE_UNROLL
    for (int word = 0; word < 4; ++word) {
      words[word] = low_.words[word];
      words[word + 4] = high_.words[word];
    }
    RLE_UNROLL
    for (int word = 0; word < 6; ++word) {
      words[word] = (skipped_ & 8) != 0 ? words[word + 2] : words[word];
    }
    if constexpr (sizeof(T) < 8) {
      RLE_UNROLL
      for (int word = 0; word < 5; ++word) {
        words[word] = (skipped_ & 4) != 0 ? words[word + 1] : words[word];
      }
    }
    const int bits = sizeof(T) < 4 ? skipped_ % 4 * 8 : 0;
    Vector shifted;
    RLE_UNROLL
    for (int word = 0; word < 4; ++word) {
      shifted.words[word] =
          static_cast<uint32_t>((uint64_t{words[word + 1]} << 32 | words[word]) >> (bits & 31));
    }
    return shifted;
  }

 private:
  Vector low_;
  Vector high_;
  int skipped_;
};

// The first `lanes` lanes of `head`, and the others of `tail`.
template <class T>
RLE_DEVICE Vector splice(const Vector& head, const Vector& tail, int lanes) {
  Vector joined;
  RLE_UNROLL
  for (int word = 0; word < 4; ++word) {
    const int bits = lanes * 8 * static_cast<int>(sizeof(T)) - 32 * word;
    const uint32_t of_tail = bits >= 32 ? 0 : ~0U << (sizeof(T) < 4 ? max_of(bits, 0) : 0);
    joined.words[word] = (head.words[word] & ~of_tail) | (tail.words[word] & of_tail);
  }
  return joined;
}

}  // namespace rle::cuda
