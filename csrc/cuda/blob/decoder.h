// A warp decodes one chunk, with a thread for each lane. See Note [rANS] in core/blob/rans.h. Every
// call needs the whole warp.
#pragma once

#include "cuda/blob/planes.h"
#include "cuda/blob/symbols.h"

namespace rle::cuda {

// The decoder lies in shared memory. A table of all slots would take too much of that memory, so a
// slot's symbol is found by counting the ranges that start up to the slot.
class ChunkDecoder {
 public:
  // The chunk must be neither raw nor constant. Returns false unless it is valid.
  RLE_DEVICE bool decode(const uint8_t* chunk, int bytes, const Plane& plane) {
    if (bytes < rans::kMapBytes || bytes > plane.size) return false;
    const uint32_t map = chunk[lane_index()];
    const auto through = static_cast<int>(warp_inclusive_sum(count_bits(map)));
    const int lanes = rans::lanes_for(plane.size);
    const int head = rans::head_bytes(shuffle(through, kWarpThreads - 1), lanes);
    if (bytes < head || (bytes - head) % 2 != 0) return false;
    uint64_t codes = 0;
    RLE_NO_UNROLL
    for (int back = 1; back <= count_bits(map); ++back)
      codes = codes << 8 | chunk[rans::kMapBytes + through - back];
    const LaneSymbols symbols(map, codes);
    if (!symbols.all.is_sound()) return false;
    index_ranges(symbols);

    uint32_t state = 0;
    RLE_UNROLL
    for (int byte = 0; byte < 4; ++byte) {
      state |= uint32_t{chunk[head - 4 * lanes + 4 * (lane_index() & (lanes - 1)) + byte]}
               << 8 * byte;
    }
    const int end = head + 2 * decode_symbols(chunk + head, (bytes - head) / 2, plane, state);
    return ballot(lane_index() < lanes && state != rans::kLeastState) == 0 && end == bytes;
  }

 private:
  static constexpr int kWords = rans::kSlots / 32;
  // Words are staged in shared memory, or each step would wait for global memory.
  static constexpr int kWindowWords = 1024;

  struct alignas(8) Starts {
    uint32_t bits;
    uint32_t before;  // The rank of the last range that starts earlier.
  };

  RLE_DEVICE void index_ranges(const LaneSymbols& symbols) {
    RLE_UNROLL
    for (int word = 0; word < kWords; word += kWarpThreads) starts_[word + lane_index()].bits = 0;
    sync_warp();
    symbols.for_each_range([this](uint32_t symbol, uint32_t rank, const rans::Range& range) {
      ranges_[rank] = symbol | range.start << 8 | (range.count - 1) << (8 + rans::kSlotBits);
      atomic_or(&starts_[range.start / 32].bits, 1U << range.start % 32);
    });
    sync_warp();
    uint32_t total = 0;
    RLE_UNROLL
    for (int word = 0; word < kWords; word += kWarpThreads) {
      Starts& starts = starts_[word + lane_index()];
      const uint32_t through = total + warp_inclusive_sum(count_bits(starts.bits));
      starts.before = through - count_bits(starts.bits) - 1;
      total = shuffle(through, kWarpThreads - 1);
    }
    sync_warp();
  }

  // Returns how many words it took from the window. A damaged chunk may take more words than it
  // has.
  RLE_DEVICE int decode_symbols(const uint8_t* words, int count, const Plane& plane,
                                uint32_t& state) {
    int first_word = -kWindowWords;
    int next = kWindowWords;  // Within the window.
    const auto make_room = [&](int steps) {
      if (next + steps * kWarpThreads <= kWindowWords) return;
      first_word += next;
      next = 0;
      sync_warp();
      copy_bytes<1>(words + 2 * min_of(first_word, count), reinterpret_cast<uint8_t*>(window_),
                    2 * clamped(count - first_word, 0, kWindowWords));
      sync_warp();
    };
    const auto step = [&](bool active, int index) {
      const uint32_t slot = state % rans::kSlots;
      const Starts starts = starts_[slot / 32];
      const uint32_t range = ranges_[starts.before + count_bits(starts.bits << (31 - slot % 32))];
      const uint32_t quotient = state >> rans::kSlotBits;
      if (active) {
        plane[index] = static_cast<uint8_t>(range);
        state = (range >> (8 + rans::kSlotBits)) * quotient + quotient + slot -
                (range >> 8) % rans::kSlots;
      }
      const bool refills = active && state < rans::kLeastState;
      const uint32_t refilling = ballot(refills);
      if (refills)
        state = state << rans::kWordBits | window_[next + count_earlier_lanes(refilling)];
      next += count_bits(refilling);
    };
    constexpr int kSteps = 4;
    const int lanes = rans::lanes_for(plane.size);
    int first = 0;
    RLE_NO_UNROLL
    for (; lanes == kWarpThreads && first < plane.size; first += kSteps * kWarpThreads) {
      make_room(kSteps);
      RLE_UNROLL
      for (int turn = 0; turn < kSteps; ++turn)
        step(true, first + turn * kWarpThreads + lane_index());
    }
    RLE_NO_UNROLL
    for (; first < plane.size; first += lanes) {
      make_room(1);
      step(lane_index() < min_of(lanes, plane.size - first), first + lane_index());
    }
    return first_word + next;
  }

  alignas(Vector) uint16_t window_[kWindowWords];
  Starts starts_[kWords];            // A bit for each slot at which a range starts.
  uint32_t ranges_[rans::kSymbols];  // By rank: the symbol, the start, and the count less one.
};

}  // namespace rle::cuda
