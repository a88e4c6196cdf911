// Decoding: from a stretch of entries to elements.
#pragma once

#include <cstring>
#include <type_traits>

#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

template <class Simd>
StepSum sum_tile_steps(const int32_t* steps, int count) {
  // Two 32-bit sums vectorise twice as well as one of 64 bits, and a tile cannot overflow them.
  uint32_t low = 0;
  uint32_t high = 0;
  int32_t least = INT32_MAX;
  const auto add = [&](int index) __attribute__((always_inline)) {
    low += static_cast<uint32_t>(steps[index]) & 0xFFFFU;
    high += static_cast<uint32_t>(steps[index]) >> 16;
    least = steps[index] < least ? steps[index] : least;
  };
  constexpr int kBlock = 256;
  int done = 0;
  for (; done + kBlock <= count; done += kBlock) {
    prefetch_ahead<kBlock * sizeof(int32_t)>(steps + done, 2048);
    for (int index = 0; index < kBlock; ++index) add(done + index);
  }
  for (; done < count; ++done) add(done);
  return {(int64_t{high} << 16) + low, least};
}

// One value, repeated to fill a vector.
template <class Simd, class T>
class Repeated {
 public:
  [[gnu::always_inline]] explicit Repeated(T value) {
    if constexpr (std::is_same_v<T, Bits128>) {
      vector_ = Vector{value.low, value.high};
    } else {
      vector_ = Vector{} + value;
    }
  }

  template <int kBytes>
  [[gnu::always_inline]] void store(T* out) const {
#pragma GCC unroll 16
    for (int byte = 0; byte < kBytes; byte += kVectorBytes) {
      std::memcpy(reinterpret_cast<char*>(out) + byte, &vector_, min_of(kBytes, kVectorBytes));
    }
  }

 private:
  static constexpr int kVectorBytes = sizeof(T) == 16 ? 16 : Simd::kStoreBytes;
  using Lane = std::conditional_t<sizeof(T) == 16, uint64_t, T>;
  using Vector [[gnu::vector_size(kVectorBytes)]] = Lane;
  Vector vector_;
};

// Writes exactly `count` elements.
template <class Simd, class T>
void fill(T* out, uint64_t count, T value) {
  constexpr uint64_t kLine = 64 / sizeof(T);
  if (count < kLine) {
    for (uint64_t index = 0; index < count; ++index) out[index] = value;
    return;
  }
  const Repeated<Simd, T> repeated(value);
  repeated.template store<64>(out);
  uint64_t index = kLine - reinterpret_cast<uintptr_t>(out) % 64 / sizeof(T);
  for (; index + kLine <= count; index += kLine) repeated.template store<64>(out + index);
  repeated.template store<64>(out + count - kLine);
}

// Writes runs from `entry` on for as long as one store covers each. One bounds check serves eight
// runs.
template <class Simd, int kBytes, class T, class Step>
[[gnu::always_inline]] inline void expand_short_runs(const T* values, const Step* lengths,
                                                     int64_t entries, int64_t& entry, T* out,
                                                     uint64_t& position, uint64_t end) {
  constexpr uint64_t kLanes = kBytes / sizeof(T);
  constexpr int kGroup = 8;
  for (; entry + kGroup <= entries && position + kGroup * kLanes <= end; entry += kGroup) {
    prefetch_ahead(lengths + entry);
    prefetch_ahead(values + entry);
#pragma GCC unroll 8
    for (int index = 0; index < kGroup; ++index) {
      const uint64_t length = static_cast<std::make_unsigned_t<Step>>(lengths[entry + index]);
      if (length > kLanes) [[unlikely]] {
        entry += index;
        return;
      }
      if constexpr (sizeof(T) > 2) prefetch_ahead(out + position, 1024);
      Repeated<Simd, T>(values[entry + index]).template store<kBytes>(out + position);
      position += length;
    }
  }
}

// Stores kBytes for every run and advances by its true length, which spares short runs a branch.
// With kMostlyShort, few runs are longer than that.
template <class Simd, int kBytes, bool kMostlyShort, class T, class Step>
Progress expand_runs(const T* values, const Step* lengths, int entries, int64_t spent, T* out,
                     int64_t size) {
  constexpr uint64_t kLanes = kBytes / sizeof(T);
  // Without its top bit, no length can overflow a sum, even if it has changed since it was checked.
  const auto length_at = [&](int64_t entry) -> uint64_t {
    return static_cast<std::make_unsigned_t<Step>>(lengths[entry]) & uint64_t{kInt64Max};
  };
  const uint64_t end = size;
  uint64_t position = 0;
  int64_t entry = 0;
  while (entry < entries && position < end) {
    const uint64_t length = length_at(entry) - spent;
    if (length > end - position) {
      fill<Simd>(out + position, end - position, values[entry]);
      return {static_cast<int>(entry), spent + static_cast<int64_t>(end - position), size};
    }
    fill<Simd>(out + position, length, values[entry++]);
    position += length;
    spent = 0;

    // This loop runs until the end is so near that a store could pass it.
    while (entry < entries) {
      const uint64_t next = position + length_at(entry);
      if (next + kLanes > end) break;
      const Repeated<Simd, T> repeated(values[entry++]);
      if constexpr (!kMostlyShort) prefetch_ahead<kBytes>(out + position, 2048);
      repeated.template store<kBytes>(out + position);
      if (position + kLanes < next) [[unlikely]] {
        position += kLanes;
        position -= reinterpret_cast<uintptr_t>(out + position) % min_of(kBytes, 32) / sizeof(T);
        for (; position < next; position += kLanes) {
          if constexpr (!kMostlyShort) prefetch_ahead<kBytes>(out + position, 2048);
          repeated.template store<kBytes>(out + position);
        }
      }
      position = next;
      if constexpr (kMostlyShort) {
        expand_short_runs<Simd, kBytes>(values, lengths, entries, entry, out, position, end);
      }
    }
  }
  return {static_cast<int>(entry), 0, static_cast<int64_t>(position)};
}

template <class Simd, class T, class Step>
Progress expand_runs(const T* values, const Step* lengths, int entries, int64_t spent,
                     int64_t mean_length, T* out, int64_t size) {
  if (mean_length <= 4 / static_cast<int64_t>(sizeof(T))) {
    return expand_runs<Simd, 16, true>(values, lengths, entries, spent, out, size);
  }
  if (mean_length <= 8 / static_cast<int64_t>(sizeof(T))) {
    return expand_runs<Simd, 32, true>(values, lengths, entries, spent, out, size);
  }
  if (mean_length <= 16 / static_cast<int64_t>(sizeof(T))) {
    return expand_runs<Simd, 64, true>(values, lengths, entries, spent, out, size);
  }
  if (mean_length <= 32 / static_cast<int64_t>(sizeof(T))) {
    return expand_runs<Simd, 128, true>(values, lengths, entries, spent, out, size);
  }
  return expand_runs<Simd, 128, false>(values, lengths, entries, spent, out, size);
}

template <class Simd, class T, class Step>
Progress expand_sparse(const T* values, const Step* gaps, int entries, int64_t spent, T* out,
                       int64_t size) {
  const uint64_t end = size;
  const auto gap_at = [&](int entry) -> uint64_t {
    return static_cast<std::make_unsigned_t<Step>>(gaps[entry]);
  };
  uint64_t next = 0;
  int entry = 0;
  if (spent > 0) {
    const uint64_t position = gap_at(entry) - spent;
    if (position >= end) return {entry, spent + size, size};
    out[position] = values[entry++];
    next = position + 1;
  }
  // Four at a time, with one bounds check and one addition between a group and the next.
  for (; sizeof(Step) == 4 && entry + 4 <= entries; entry += 4) {
    const uint64_t first = gap_at(entry);
    const uint64_t second = first + gap_at(entry + 1) + 1;
    const uint64_t third = second + gap_at(entry + 2) + 1;
    const uint64_t fourth = third + gap_at(entry + 3) + 1;
    if (next + fourth >= end) break;
    prefetch_ahead(gaps + entry);
    out[next + first] = values[entry];
    out[next + second] = values[entry + 1];
    out[next + third] = values[entry + 2];
    out[next + fourth] = values[entry + 3];
    next += fourth + 1;
  }
  for (; entry < entries; ++entry) {
    const uint64_t gap = gap_at(entry);
    if (static_cast<int64_t>(gap) < 0) continue;
    const uint64_t position = next + gap;
    if (position >= end) return {entry, static_cast<int64_t>(end - next), size};
    out[position] = values[entry];
    next = position + 1;
  }
  return {entry, 0, static_cast<int64_t>(next)};
}

RLE_SIMD_END
