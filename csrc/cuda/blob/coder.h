// A warp codes one chunk, with a thread for each lane. See Note [rANS] in core/blob/rans.h. Every
// call needs the whole warp.
#pragma once

#include "core/blob/rans.h"
#include "cuda/launch.h"

namespace rle::cuda {

namespace rans = blob::rans;

// The bytes that a chunk stands for.
struct Plane {
  uint8_t* first;
  int stride;
  int size;

  RLE_DEVICE uint8_t& operator[](int index) const {
    return first[static_cast<uint32_t>(index * stride)];
  }
};

// A thread has this many bytes in flight.
inline constexpr int kByteLoads = 8;

// Calls take(index, load(index)) for each index below `size`.
template <class Load, class Take>
RLE_DEVICE void for_each_byte(int size, const Load& load, const Take& take) {
  int first = lane_index();
  RLE_NO_UNROLL
  for (; first + (kByteLoads - 1) * kWarpThreads < size; first += kByteLoads * kWarpThreads) {
    uint8_t bytes[kByteLoads];
    RLE_UNROLL
    for (int own = 0; own < kByteLoads; ++own) bytes[own] = load(first + own * kWarpThreads);
    RLE_UNROLL
    for (int own = 0; own < kByteLoads; ++own) take(first + own * kWarpThreads, bytes[own]);
  }
  RLE_NO_UNROLL
  for (; first < size; first += kWarpThreads) take(first, load(first));
}

RLE_DEVICE void copy_plane(const Plane& from, const Plane& to) {
  for_each_byte(
      from.size, [&](int index) { return from[index]; },
      [&](int index, uint8_t byte) { to[index] = byte; });
}

// The eight symbols of this thread's byte of the map.
struct OwnSymbols {
  uint32_t map;
  uint64_t codes;  // Of the weights of those that occur, a byte each.
  rans::Tally before;
  rans::Tally all;

  RLE_DEVICE OwnSymbols(uint32_t own_map, uint64_t own_codes) : map(own_map), codes(own_codes) {
    rans::Tally own{static_cast<uint32_t>(count_bits(map)), 0};
    RLE_NO_UNROLL
    for (uint64_t rest = codes; rest != 0; rest >>= 8) own.weight += rans::weight_of(rest & 0xFF);
    const rans::Tally through{warp_inclusive_sum(own.symbols), warp_inclusive_sum(own.weight)};
    before = {through.symbols - own.symbols, through.weight - own.weight};
    all = {shuffle(through.symbols, kWarpThreads - 1), shuffle(through.weight, kWarpThreads - 1)};
  }

  // Calls visit(symbol, its rank among all, its range).
  template <class Visit>
  RLE_DEVICE void for_each_range(const Visit& visit) const {
    rans::Tally first = before;
    uint32_t start = all.slots_of(first);
    uint64_t rest = codes;
    RLE_NO_UNROLL
    for (uint32_t bits = map; bits != 0; bits &= bits - 1, rest >>= 8) {
      first = first + rans::Tally{1, rans::weight_of(rest & 0xFF)};
      const uint32_t end = all.slots_of(first);
      visit(8 * lane_index() + lowest_bit(bits), first.symbols - 1,
            rans::Range{start, end - start});
      start = end;
    }
  }
};

// It lies in shared memory.
class ChunkEncoder {
 public:
  // Returns the chunk's size.
  RLE_DEVICE int measure(const Plane& plane) {
    count({plane.first, plane.stride * rans::kSampleStep,
           (plane.size + rans::kSampleStep - 1) / rans::kSampleStep});
    uint32_t pairs = 0;
    RLE_UNROLL
    for (int symbol = 0; symbol < rans::kSymbols; symbol += kWarpThreads) {
      const uint32_t times = counts_[symbol + lane_index()];
      pairs += times * (times - 1);
    }
    if (rans::is_noise(warp_sum(pairs), plane.size)) return plane.size;
    const auto symbols = static_cast<int>(share_slots(plane).all.symbols);
    if (symbols == 1) return 1;
    int bytes = rans::head_bytes(symbols, rans::lanes_for(plane.size));
    encode(plane, [&](uint32_t spilling, bool /*spills*/, uint32_t /*state*/) {
      bytes += 2 * count_bits(spilling);
    });
    return lesser(bytes, plane.size);
  }

  // Codes the plane again, since keeping every chunk until its place is known would take as much
  // memory as the tensor. `bytes` is what `measure` gave, and is neither raw nor constant. It
  // stays within them even if another stream has changed the plane since.
  RLE_DEVICE void write(const Plane& plane, uint8_t* chunk, int bytes) {
    const OwnSymbols own = share_slots(plane);
    if (rans::head_bytes(static_cast<int>(own.all.symbols), rans::lanes_for(plane.size)) > bytes)
      return;
    chunk[lane_index()] = static_cast<uint8_t>(own.map);
    uint8_t* weight = chunk + rans::kMapBytes + own.before.symbols;
    RLE_NO_UNROLL
    for (uint64_t rest = own.codes; rest != 0; rest >>= 8) *weight++ = static_cast<uint8_t>(rest);

    const uint32_t last = encode(plane, [&](uint32_t spilling, bool spills, uint32_t state) {
      bytes -= 2 * count_bits(spilling);
      uint8_t* word = chunk + static_cast<uint32_t>(bytes + 2 * count_earlier_lanes(spilling));
      if (!spills || bytes < 0) return;
      word[0] = static_cast<uint8_t>(state);
      word[1] = static_cast<uint8_t>(state >> 8);
    });
    if (lane_index() >= rans::lanes_for(plane.size)) return;
    uint8_t* state = chunk + rans::kMapBytes + own.all.symbols + 4 * lane_index();
    RLE_UNROLL
    for (int byte = 0; byte < 4; ++byte) state[byte] = static_cast<uint8_t>(last >> 8 * byte);
  }

 private:
  struct alignas(8) Coding {
    uint32_t range;  // The count in the upper half.
    uint32_t reciprocal;
  };

  RLE_DEVICE void count(const Plane& plane) {
    sync_warp();
    RLE_UNROLL
    for (int symbol = 0; symbol < rans::kSymbols; symbol += kWarpThreads)
      counts_[symbol + lane_index()] = 0;
    sync_warp();
    for_each_byte(
        plane.size, [&](int index) { return plane[index]; },
        [this](int /*index*/, uint8_t symbol) { atomic_add(counts_ + symbol, 1U); });
    sync_warp();
  }

  RLE_DEVICE OwnSymbols share_slots(const Plane& plane) {
    count(plane);
    uint32_t map = 0;
    uint64_t codes = 0;
    RLE_NO_UNROLL
    for (int bit = 7; bit >= 0; --bit) {
      const uint32_t times = counts_[8 * lane_index() + bit];
      map |= times > 0 ? 1U << bit : 0;
      codes = times > 0 ? codes << 8 | rans::weight_code(times) : codes;
    }
    const OwnSymbols own(map, codes);
    own.for_each_range([this](int symbol, uint32_t /*rank*/, const rans::Range& range) {
      codings_[symbol] = {range.count << 16 | range.start, UINT32_MAX / range.count};
    });
    sync_warp();
    return own;
  }

  // Calls spill(the lanes that give up a word, whether this one does, its state) for each step, the
  // last first. Returns the lane's final state.
  template <class Spill>
  RLE_DEVICE uint32_t encode(const Plane& plane, const Spill& spill) const {
    const int lanes = rans::lanes_for(plane.size);
    uint32_t state = rans::kLeastState;
    const auto step = [&](bool active, uint32_t symbol) {
      // An idle lane takes all slots, which changes nothing.
      const Coding coding = active ? codings_[symbol] : Coding{rans::kSlots << 16, 0};
      const rans::Range range{coding.range & 0xFFFF, coding.range >> 16};
      const bool spills = range.overflows(state);
      spill(ballot(spills), spills, state);
      state = range.encode(spills ? state >> rans::kWordBits : state, coding.reciprocal);
    };
    const int in_batches = lanes == kWarpThreads ? plane.size : 0;
    RLE_NO_UNROLL
    for (int first = (plane.size - 1) & -lanes; first >= in_batches; first -= lanes) {
      const bool active = lane_index() < lesser(lanes, plane.size - first);
      step(active, active ? plane[first + lane_index()] : 0);
    }
    // Only a whole block has a lane for every thread.
    RLE_NO_UNROLL
    for (int end = in_batches; end > 0; end -= kByteLoads * kWarpThreads) {
      uint8_t symbols[kByteLoads];
      RLE_UNROLL
      for (int own = 0; own < kByteLoads; ++own)
        symbols[own] = plane[end - (own + 1) * kWarpThreads + lane_index()];
      RLE_UNROLL
      for (const uint8_t symbol : symbols) step(true, symbol);
    }
    return state;
  }

  uint32_t counts_[rans::kSymbols];
  Coding codings_[rans::kSymbols];
};

// It lies in shared memory. A table of all slots would take too much of that, so a slot's symbol is
// found by counting the ranges that start up to it.
class ChunkDecoder {
 public:
  // For a chunk that is neither raw nor constant. Returns false unless it is valid.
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
    const OwnSymbols own(map, codes);
    if (!own.all.is_sound()) return false;
    index_ranges(own);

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
  // Each step would otherwise wait for global memory.
  static constexpr int kWindowWords = 1024;

  struct alignas(8) Starts {
    uint32_t bits;
    uint32_t before;  // The rank of the last range that starts earlier.
  };

  RLE_DEVICE void index_ranges(const OwnSymbols& own) {
    RLE_UNROLL
    for (int word = 0; word < kWords; word += kWarpThreads) starts_[word + lane_index()].bits = 0;
    sync_warp();
    own.for_each_range([this](uint32_t symbol, uint32_t rank, const rans::Range& range) {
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

  // Takes words from the window, and returns how many. A damaged chunk may take more than it has.
  RLE_DEVICE int decode_symbols(const uint8_t* words, int count, const Plane& plane,
                                uint32_t& state) {
    int first_word = -kWindowWords;
    int next = kWindowWords;  // Within the window.
    const auto make_room = [&](int steps) {
      if (next + steps * kWarpThreads <= kWindowWords) return;
      first_word += next;
      next = 0;
      const uint8_t* from = words + 2 * lesser(first_word, count);
      auto* to = reinterpret_cast<uint8_t*>(window_);
      sync_warp();
      for_each_byte(
          2 * clamped(count - first_word, 0, kWindowWords), [=](int index) { return from[index]; },
          [=](int index, uint8_t byte) { to[index] = byte; });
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
      for (int own = 0; own < kSteps; ++own) step(true, first + own * kWarpThreads + lane_index());
    }
    RLE_NO_UNROLL
    for (; first < plane.size; first += lanes) {
      make_room(1);
      step(lane_index() < lesser(lanes, plane.size - first), first + lane_index());
    }
    return first_word + next;
  }

  uint16_t window_[kWindowWords];
  Starts starts_[kWords];            // A bit for each slot at which a range starts.
  uint32_t ranges_[rans::kSymbols];  // By rank: the symbol, the start, and the count less one.
};

}  // namespace rle::cuda
