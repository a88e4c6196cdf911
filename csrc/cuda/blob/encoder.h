// A warp encodes one chunk, with a thread for each lane. See Note [rANS] in core/blob/rans.h. Every
// call needs the whole warp.
#pragma once

#include "cuda/blob/planes.h"
#include "cuda/blob/symbols.h"

namespace rle::cuda {

// Where a chunk waits until its place in the blob is known: aligned memory as large as its plane.
// Encoding runs backwards, so a coded chunk lies at the end of its slot.
struct Slot {
  uint8_t* data;
  int plane_size;

  RLE_DEVICE int end() const { return plane_size & -2; }
  RLE_DEVICE bool is_coded(int size) const { return size > 1 && size < plane_size; }
  RLE_DEVICE uint8_t* chunk(int size) const { return data + (is_coded(size) ? end() - size : 0); }
};

// The encoder lies in shared memory.
class ChunkEncoder {
 public:
  // Returns the chunk's size.
  RLE_DEVICE int encode(const Plane& plane, const Slot& slot) {
    const int size = is_noise(plane) ? plane.size : code(plane, slot);
    sync_warp();
    if (size == plane.size) {
      Digest digest{plane.is_borrowed};
      gather_plane(plane, slot.data, [](uint32_t bytes) { return bytes; }, digest);
      keep(digest, /*is_first=*/true);
    }
    return size;
  }

  // The digests of the first and the last pass that the chunk was made from. Only the first lane
  // may read them.
  RLE_DEVICE uint64_t first_digest() const { return digests_[0]; }
  RLE_DEVICE uint64_t last_digest() const { return digests_[1]; }

 private:
  // Symbols pass through shared memory, this many at a time.
  static constexpr int kWindowSize = 2048;

  struct alignas(8) Coding {
    uint32_t range;  // The count in the upper half.
    uint32_t reciprocal;
  };

  // The row of the tables for a symbol, or for each of four symbols in a word. Bytes that differ
  // only in a sign are equally common, and would otherwise wait for the same bank of shared memory.
  RLE_DEVICE static uint32_t row_of(uint32_t symbols) {
    return symbols ^ (symbols >> 4 & 0x08080808);
  }

  RLE_DEVICE void keep(const Digest& digest, bool is_first) {
    const uint64_t sum = digest.of_warp();
    if (lane_index() == 0) digests_[1] = digests_[is_first ? 0 : 1] = sum;
  }

  RLE_DEVICE void clear_counts() {
    sync_warp();
    RLE_UNROLL
    for (int symbol = 0; symbol < rans::kSymbols; symbol += kWarpThreads)
      counts_[symbol + lane_index()] = 0;
    sync_warp();
  }

  RLE_DEVICE bool is_noise(const Plane& plane) {
    clear_counts();
    for_each_byte((plane.size + rans::kSampleStep - 1) / rans::kSampleStep,
                  [&](int index) { return plane[index * rans::kSampleStep]; },
                  [this](int /*index*/, uint8_t symbol) { atomic_add(counts_ + symbol, 1U); });
    sync_warp();
    uint32_t pairs = 0;
    RLE_UNROLL
    for (int symbol = 0; symbol < rans::kSymbols; symbol += kWarpThreads) {
      const uint32_t times = counts_[symbol + lane_index()];
      pairs += times * (times - 1);
    }
    return rans::is_noise(warp_sum(pairs), plane.size);
  }

  // Calls visit(size) for each window, from the last to the first, with the rows of its symbols in
  // window_.
  template <class Visit>
  RLE_DEVICE void for_each_window(const Plane& plane, bool is_first, const Visit& visit) {
    Digest digest{plane.is_borrowed};
    RLE_NO_UNROLL
    for (int first = (plane.size - 1) & -kWindowSize; first >= 0; first -= kWindowSize) {
      const int size = min_of(plane.size - first, kWindowSize);
      gather_plane(
          plane.part(first, size), window_, [](uint32_t bytes) { return row_of(bytes); }, digest);
      sync_warp();
      visit(size);
      sync_warp();
    }
    keep(digest, is_first);
  }

  RLE_DEVICE LaneSymbols share_slots(const Plane& plane) {
    clear_counts();
    for_each_window(plane, /*is_first=*/true, [this](int size) {
      const int in_vectors = size & -kLanes<char>;
      RLE_NO_UNROLL
      for (int first = lane_index() * kLanes<char>; first < in_vectors;
           first += kWarpThreads * kLanes<char>) {
        const Vector symbols = load_vector(window_ + first);
        RLE_UNROLL
        for (int byte = 0; byte < kLanes<char>; ++byte)
          atomic_add(counts_ + get_lane<uint8_t>(symbols, byte), 1U);
      }
      if (in_vectors + lane_index() < size)
        atomic_add(counts_ + window_[in_vectors + lane_index()], 1U);
    });
    uint32_t map = 0;
    uint64_t codes = 0;
    RLE_NO_UNROLL
    for (int bit = 7; bit >= 0; --bit) {
      const uint32_t times = counts_[row_of(8 * lane_index()) + bit];
      map |= times > 0 ? 1U << bit : 0;
      codes = times > 0 ? codes << 8 | rans::weight_code(times) : codes;
    }
    const LaneSymbols lane_symbols(map, codes);
    lane_symbols.for_each_range([this](int symbol, uint32_t /*rank*/, const rans::Range& range) {
      codings_[row_of(symbol)] = {range.count << 16 | range.start, UINT32_MAX / range.count};
    });
    sync_warp();
    return lane_symbols;
  }

  // Returns the size, and writes the chunk unless it is no smaller than the plane.
  RLE_DEVICE int code(const Plane& plane, const Slot& slot) {
    const LaneSymbols lane_symbols = share_slots(plane);
    if (lane_symbols.all.symbols == 1) {
      if (lane_symbols.map != 0)
        *slot.data = static_cast<uint8_t>(8 * lane_index() + lowest_bit(lane_symbols.map));
      return 1;
    }
    const int lanes = rans::lanes_for(plane.size);
    uint32_t state = rans::kLeastState;
    const int words = code_symbols(plane, lanes, slot, state);
    const int size =
        rans::head_bytes(static_cast<int>(lane_symbols.all.symbols), lanes) + 2 * words;
    if (size >= plane.size) return plane.size;

    uint8_t* chunk = slot.chunk(size);
    chunk[lane_index()] = static_cast<uint8_t>(lane_symbols.map);
    uint8_t* weight = chunk + rans::kMapBytes + lane_symbols.before.symbols;
    RLE_NO_UNROLL
    for (uint64_t rest = lane_symbols.codes; rest != 0; rest >>= 8)
      *weight++ = static_cast<uint8_t>(rest);
    uint8_t* stored = chunk + rans::kMapBytes + lane_symbols.all.symbols + 4 * lane_index();
    RLE_UNROLL
    for (int byte = 0; byte < 4 && lane_index() < lanes; ++byte)
      stored[byte] = static_cast<uint8_t>(state >> 8 * byte);
    return size;
  }

  // Returns the number of words, and writes as many as fit the slot.
  RLE_DEVICE int code_symbols(const Plane& plane, int lanes, const Slot& slot, uint32_t& state) {
    constexpr int kSteps = 8;
    auto* words = hold_global(reinterpret_cast<uint16_t*>(slot.data));
    int next = slot.end() / 2;
    const uint32_t lane_bit = 1U << lane_index();
    const uint32_t earlier = lane_bit - 1;
    // Each step waits for the one before, so all other work is left until after the steps.
    const auto take_steps = [&](const Coding(&codings)[kSteps]) {
      uint32_t before[kSteps];
      uint32_t spilling[kSteps];
      RLE_UNROLL
      for (int step = kSteps - 1; step >= 0; --step) {
        const rans::Range range{codings[step].range & 0xFFFF, codings[step].range >> 16};
        const bool spills = range.overflows(state);
        before[step] = state;
        spilling[step] = ballot(spills);
        state = range.encode(spills ? state >> rans::kWordBits : state, codings[step].reciprocal);
      }
      // Once the slot is full, the chunk will be raw, and words may go anywhere in it.
      RLE_UNROLL
      for (int step = kSteps - 1; step >= 0; --step) {
        next -= count_bits(spilling[step]);
        const auto place =
            static_cast<uint32_t>(max_of(next + count_bits(spilling[step] & earlier), 0));
        if ((spilling[step] & lane_bit) != 0) words[place] = static_cast<uint16_t>(before[step]);
      }
    };
    // An idle lane takes all slots, which changes nothing.
    constexpr Coding kIdle{rans::kSlots << 16, 0};
    for_each_window(plane, /*is_first=*/false, [&](int size) {
      // The codings of several steps are loaded at once, as they do not depend on the state.
      const int batch = kSteps * lanes;
      RLE_NO_UNROLL
      for (int first = (size - 1) & -batch; first >= 0; first -= batch) {
        Coding codings[kSteps];
        if (lanes == kWarpThreads) {  // Only a whole block has 32 lanes.
          RLE_UNROLL
          for (int step = 0; step < kSteps; ++step)
            codings[step] = codings_[window_[first + step * kWarpThreads + lane_index()]];
        } else {
          RLE_UNROLL
          for (int step = 0; step < kSteps; ++step) {
            const int index = first + step * lanes + (lane_index() & (lanes - 1));
            const Coding coding = codings_[window_[min_of(index, size - 1)]];
            const bool is_idle = lane_index() >= lanes || index >= size;
            codings[step] = {is_idle ? kIdle.range : coding.range, is_idle ? 0 : coding.reciprocal};
          }
        }
        take_steps(codings);
      }
    });
    return slot.end() / 2 - next;
  }

  alignas(Vector) uint8_t window_[kWindowSize];
  uint32_t counts_[rans::kSymbols];
  Coding codings_[rans::kSymbols];
  uint64_t digests_[2];
};

}  // namespace rle::cuda
