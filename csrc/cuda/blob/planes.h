// The planes of bytes that chunks stand for, and how a warp moves bytes. Every call needs the whole
// warp.
#pragma once

#include "cuda/launch.h"
#include "cuda/vectors.h"

namespace rle::cuda {

struct Plane {
  uint8_t* first;
  int stride;
  int size;

  RLE_DEVICE uint8_t& operator[](int index) const {
    return first[static_cast<uint32_t>(index * stride)];
  }

  RLE_DEVICE Plane part(int begin, int count) const { return {&(*this)[begin], stride, count}; }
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

// For any alignment of either side. It reads nothing past the last byte.
RLE_DEVICE void copy_bytes(const uint8_t* from, uint8_t* to, int size) {
  constexpr int kVector = sizeof(Vector);
  constexpr int kLoads = 4;
  constexpr int kStride = kWarpThreads * kVector;
  const int head = lesser(-misalignment(to) & (kVector - 1), size);
  const int tail = head + (greater(size - head - kVector, 0) & -kVector);
  // Fewer than 32 bytes lie before the vectors, and fewer than 32 after them.
  const int last = tail + lane_index();
  const uint8_t early = lane_index() < head ? from[lane_index()] : 0;
  const uint8_t late = last < size ? from[last] : 0;
  RLE_NO_UNROLL
  for (int first = head + lane_index() * kVector; first < tail; first += kLoads * kStride) {
    Window<uint8_t> windows[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load)
      windows[load].load(from + lesser(first + load * kStride, tail - kVector));
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (first + load * kStride < tail)
        store_vector(to + first + load * kStride, windows[load].vector());
    }
  }
  if (lane_index() < head) to[lane_index()] = early;
  if (last < size) to[last] = late;
}

// Gathers a plane of aligned elements into memory that is aligned as vectors.
RLE_DEVICE void gather_plane(const Plane& plane, uint8_t* to) {
  constexpr int kLoads = 4;
  const int width = plane.stride;
  const uint32_t byte = misalignment(plane.first);
  const bool has_vectors = width <= 4 && static_cast<int>(byte) < width;
  const int vectors = has_vectors ? plane.size * width / kLanes<char> : 0;
  const uint8_t* elements = plane.first - byte;
  RLE_NO_UNROLL
  for (int first = lane_index(); first < vectors; first += kLoads * kWarpThreads) {
    Vector loaded[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const auto own = static_cast<uint32_t>(lesser(first + load * kWarpThreads, vectors - 1));
      loaded[load] = load_vector(elements + own * sizeof(Vector));
    }
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int own = first + load * kWarpThreads;
      if (own >= vectors) continue;
      const uint32_t* words = loaded[load].words;
      const uint32_t picks = (width == 2 ? 0x6420 : 0x4040) + byte * 0x1111;
      const uint32_t low = pick_bytes(words[0], words[1], picks);
      const uint32_t high = pick_bytes(words[2], words[3], picks);
      if (width == 1) store_vector(to + own * sizeof(Vector), loaded[load]);
      if (width == 2) reinterpret_cast<uint64_t*>(to)[own] = uint64_t{high} << 32 | low;
      if (width == 4) reinterpret_cast<uint32_t*>(to)[own] = pick_bytes(low, high, 0x5410);
    }
  }
  const int done = vectors * (kLanes<char> >> highest_bit(width));
  copy_plane(plane.part(done, plane.size - done), {to + done, 1, plane.size - done});
}

}  // namespace rle::cuda
