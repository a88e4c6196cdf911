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
  bool is_borrowed = false;  // See blob::Stream.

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
    decltype(load(0)) bytes[kByteLoads];
    RLE_UNROLL
    for (int turn = 0; turn < kByteLoads; ++turn) bytes[turn] = load(first + turn * kWarpThreads);
    RLE_UNROLL
    for (int turn = 0; turn < kByteLoads; ++turn) take(first + turn * kWarpThreads, bytes[turn]);
  }
  RLE_NO_UNROLL
  for (; first < size; first += kWarpThreads) take(first, load(first));
}

RLE_DEVICE void copy_plane(const Plane& from, const Plane& to) {
  for_each_byte(
      from.size, [&](int index) { return from[index]; },
      [&](int index, uint8_t byte) { to[index] = byte; });
}

// Works for any alignment of either side, and reads nothing past the last byte.
template <int kLoads>
RLE_DEVICE void copy_bytes(const uint8_t* from, uint8_t* to, int size) {
  constexpr int kVector = sizeof(Vector);
  constexpr int kStride = kWarpThreads * kVector;
  const int head = min_of(-misalignment(to) & (kVector - 1), size);
  const int tail = head + (max_of(size - head - kVector, 0) & -kVector);
  // Fewer than 32 bytes lie before the vectors, and fewer than 32 after them.
  const int last = tail + lane_index();
  const uint8_t early = lane_index() < head ? from[lane_index()] : 0;
  const uint8_t late = last < size ? from[last] : 0;
  RLE_NO_UNROLL
  for (int first = head + lane_index() * kVector; first < tail; first += kLoads * kStride) {
    Window<uint8_t> windows[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load)
      windows[load].load(from + min_of(first + load * kStride, tail - kVector));
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (first + load * kStride < tail)
        store_vector(to + first + load * kStride, windows[load].vector());
    }
  }
  if (lane_index() < head) to[lane_index()] = early;
  if (last < size) to[last] = late;
}

// A lane's sum of the whole elements that it has loaded. Two passes over a block, for any of its
// planes, give the same digest if the elements have not changed. See Note [Raced inputs] in
// core/errors.h.
struct Digest {
  bool is_needed;
  uint64_t sum = 0;

  // `place` tells the words of one vector apart.
  RLE_DEVICE void add(uint32_t word, int place = 0) { sum += uint64_t{word} * (2 * place + 1U); }

  RLE_DEVICE uint64_t of_warp() const {
    return is_needed ? warp_reduce(sum * (2 * lane_index() + 1) ^ sum >> 29, Sum{}) : 0;
  }
};

// Takes byte `byte` of each element in the first `vectors` vectors.
template <int kWidth, class Map>
RLE_DEVICE void gather_vectors(const uint8_t* elements, uint32_t vectors, uint32_t byte,
                               uint8_t* to, const Map& map, Digest& digest) {
  constexpr int kLoads = kWidth == 1 ? 2 : 4;
  const uint32_t picks = (kWidth == 2 ? 0x6420 : 0x4040) + byte * 0x1111;
  RLE_NO_UNROLL
  for (uint32_t first = lane_index(); first < vectors; first += kLoads * kWarpThreads) {
    const uint8_t* source = elements + first * sizeof(Vector);
    uint8_t* out = to + first * (sizeof(Vector) / kWidth);
    Vector loaded[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load)
      loaded[load] = load_vector(source + load * kWarpThreads * sizeof(Vector));
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const uint32_t* words = loaded[load].words;
      uint8_t* place = out + load * kWarpThreads * (sizeof(Vector) / kWidth);
      const uint32_t low = pick_bytes(words[0], words[1], picks);
      const uint32_t high = pick_bytes(words[2], words[3], picks);
      if constexpr (kWidth == 1) {
        store_vector(place, {{map(words[0]), map(words[1]), map(words[2]), map(words[3])}});
      } else if constexpr (kWidth == 2) {
        *reinterpret_cast<uint64_t*>(place) = uint64_t{map(high)} << 32 | map(low);
      } else {
        *reinterpret_cast<uint32_t*>(place) = map(pick_bytes(low, high, 0x5410));
      }
    }
    if (!digest.is_needed) continue;
    RLE_UNROLL
    for (int word = 0; word < 4 * kLoads; ++word)
      digest.add(loaded[word / 4].words[word % 4], word % 4);
  }
}

// Gathers a plane of aligned elements into memory that is aligned as vectors. On the way, map(word)
// may change each of four bytes by itself. The digest covers at most 4 bytes of each element.
template <class Map>
RLE_DEVICE void gather_plane(const Plane& plane, uint8_t* to, const Map& map, Digest& digest) {
  const int width = plane.stride;
  const uint32_t byte = misalignment(plane.first);
  const bool has_vectors = width <= 4 && static_cast<int>(byte) < width;
  const int round = width == 4 ? 512 : 1024;  // The elements that the warp loads at once.
  const int done = has_vectors ? plane.size & -round : 0;
  const uint32_t vectors = done * width / kLanes<char>;
  if (width == 1) gather_vectors<1>(plane.first, vectors, 0, to, map, digest);
  if (width == 2) gather_vectors<2>(plane.first - byte, vectors, byte, to, map, digest);
  if (width == 4) gather_vectors<4>(plane.first - byte, vectors, byte, to, map, digest);
  const uint32_t skipped = byte & (min_of(width, 4) - 1);
  const auto load = [&](int index) -> uint32_t {
    const uint8_t* unit = &plane[done + index] - skipped;
    return width == 1   ? *unit
           : width == 2 ? *reinterpret_cast<const uint16_t*>(unit)
                        : *reinterpret_cast<const uint32_t*>(unit);
  };
  for_each_byte(plane.size - done, load, [&](int index, uint32_t unit) {
    digest.add(unit);
    to[done + index] = static_cast<uint8_t>(map(unit >> 8 * skipped));
  });
}

}  // namespace rle::cuda
