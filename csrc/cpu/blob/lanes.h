// The steps of rANS over a chunk's symbols. See Note [rANS] in core/blob/rans.h.
#pragma once

#include <algorithm>
#include <cstring>

#include "cpu/blob/tiles.h"
#include "cpu/simd/portable.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

// An instruction set with kRansLanes takes that many lanes in a vector, and the rest one by one.
template <class Simd>
class RansLanes {
  static constexpr int kWide = Simd::kRansLanes;
  static constexpr int kSlotBits = blob::rans::kSlotBits;
  static constexpr uint32_t kSlots = blob::rans::kSlots;
  static constexpr int kVectors = blob::rans::kMaxLanes / kWide;

 public:
  static int encode(const uint8_t* symbols, int size, EncodingRoom& room) {
    const int lanes = blob::rans::lanes_for(size);
    std::fill_n(room.states, lanes, blob::rans::kLeastState);
    uint32_t* next = room.words;
    const int in_vectors = kWide > 1 && lanes >= kWide ? size & -lanes : 0;
    for (int index = size - 1; index >= in_vectors; --index) {
      const uint32_t packed = room.ranges[symbols[index]];
      const blob::rans::Range range{packed & 0xFFFF, packed >> 16};
      uint32_t& lane_state = room.states[index & (lanes - 1)];
      const uint32_t state = lane_state;
      const uint32_t spills = range.overflows(state) ? 1 : 0;
      *next = state;
      next += spills;
      lane_state = range.encode(state >> 16 * spills, room.reciprocals[symbols[index]]);
    }
    if constexpr (kWide > 1) {
      with_vectors(lanes, [&]<int kCount>() {
        next = encode_vectors<kCount>(symbols, in_vectors, room, next);
      });
    }
    return static_cast<int>(next - room.words);
  }

  static void write_words(const uint32_t* __restrict last_first, int64_t count,
                          uint8_t* __restrict out) {
    for (int64_t index = 0; index < count; ++index) {
      const auto word = static_cast<uint16_t>(last_first[count - 1 - index]);
      std::memcpy(out + 2 * index, &word, 2);
    }
  }

  // A damaged chunk may read past its own words, into whatever else the room holds.
  static bool decode(DecodingRoom& room, const uint8_t* __restrict word_bytes, int words, int size,
                     uint8_t* symbols) {
    for (int64_t index = 0; index < words; ++index) {
      uint16_t word = 0;
      std::memcpy(&word, word_bytes + 2 * index, 2);
      room.words[index] = word;
    }
    const int lanes = blob::rans::lanes_for(size);
    const uint32_t* next = room.words;
    const uint32_t* end = next + words;
    int index = 0;
    if constexpr (kWide > 1) {
      with_vectors(lanes, [&]<int kCount>() {
        index = size & -lanes;
        next = decode_vectors<kCount>(room, index, symbols);
      });
    }
    for (; index < size; ++index) {
      uint32_t& lane_state = room.states[index & (lanes - 1)];
      const uint32_t slot = room.slots[lane_state % kSlots];
      const uint32_t state = advanced(lane_state, slot);
      const bool refills = state < blob::rans::kLeastState;
      lane_state = chosen(refills, state << 16 | *next, state);
      next += refills ? 1 : 0;
      symbols[index] = static_cast<uint8_t>(slot);
    }
    return next == end &&
           std::count(room.states, room.states + lanes, blob::rans::kLeastState) == lanes;
  }

 private:
  template <class T>
  struct VectorOf {
    using Type [[gnu::vector_size(4 * kWide)]] = T;
  };
  using Words = typename VectorOf<uint32_t>::Type;
  using Numbers = typename VectorOf<int32_t>::Type;
  using Floats = typename VectorOf<float>::Type;

  // See DecodingRoom::slots.
  template <class T>
  RLE_SIMD T advanced(T state, T slot) {
    const T quotient = state >> kSlotBits;
    return (slot >> (8 + kSlotBits)) * quotient + quotient + (slot >> 8 & (kSlots - 1));
  }

  template <int kCount = kVectors, class Body>
  RLE_SIMD void with_vectors(int lanes, const Body& body) {
    if (lanes == kCount * kWide) return body.template operator()<kCount>();
    if constexpr (kCount > 1) with_vectors<kCount / 2>(lanes, body);
  }

  // The lanes are in reverse order here, because the words are written last first.
  template <int kCount>
  static uint32_t* encode_vectors(const uint8_t* symbols, int size, EncodingRoom& room,
                                  uint32_t* next) {
    uint32_t* const lanes_end = room.states + kCount * kWide;
    Words states[kCount];
    std::reverse(room.states, lanes_end);
    std::memcpy(states, room.states, sizeof(states));
    for (const uint8_t* end = symbols + size; end > symbols;) {
#pragma GCC unroll 4
      for (Words& state : states) {
        Words ranges;
#pragma GCC unroll 8
        for (int lane = 0; lane < kWide; ++lane) ranges[lane] = room.ranges[end[-1 - lane]];
        end -= kWide;
        const auto count = reinterpret_cast<Numbers>(ranges >> 16);
        const Numbers stays = reinterpret_cast<Numbers>(state >> (32 - kSlotBits)) < count;
        next = Simd::keep_lanes(state, Simd::lane_bits(~stays), next);
        state = stays ? state : state >> 16;
        state += (ranges & 0xFFFF) + reinterpret_cast<Words>(quotient(state, count)) *
                                         reinterpret_cast<Words>(int{kSlots} - count);
      }
    }
    std::memcpy(room.states, states, sizeof(states));
    std::reverse(room.states, lanes_end);
    return next;
  }

  // The quotient is below 2^20, so the float estimate is off by one at most.
  RLE_SIMD Numbers quotient(Words state, Numbers count) {
    const Floats half = __builtin_convertvector(reinterpret_cast<Numbers>(state >> 1), Floats);
    const Numbers guess =
        __builtin_convertvector(half * (2.0F / __builtin_convertvector(count, Floats)), Numbers);
    const auto rest = reinterpret_cast<Numbers>(state - reinterpret_cast<Words>(guess) *
                                                            reinterpret_cast<Words>(count));
    return guess + (rest < 0) - (rest >= count);  // True is -1.
  }

  template <int kCount>
  static const uint32_t* decode_vectors(DecodingRoom& room, int size, uint8_t* symbols) {
    const uint32_t* next = room.words;
    Words states[kCount];
    std::memcpy(states, room.states, sizeof(states));
    for (const uint8_t* end = symbols + size; symbols < end;) {
#pragma GCC unroll 4
      for (Words& state : states) {
        const Words slots = Simd::look_up(room.slots, state % kSlots);
        Simd::store_low_bytes(slots, symbols);
        symbols += kWide;
        state = advanced(state, slots);
        const Numbers refills = state >> 16 == 0;
        const uint64_t bits = Simd::lane_bits(refills);
        state = refills ? state << 16 | Simd::template ranked<Words>(next, bits) : state;
        next += Simd::count_bits(bits);
      }
    }
    std::memcpy(room.states, states, sizeof(states));
    return next;
  }
};

RLE_SIMD_END
