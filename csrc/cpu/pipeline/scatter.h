// Step 4: a tile's marked elements, packed together.
//
// The functions here run the compact step too. Where marks are dense, listing them takes arithmetic
// and copying them waits for memory, so one loop does both in little more than the time of either.
#pragma once

#include "cpu/pipeline/compact.h"
#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

// Takes a dense tile a word at a time.
template <class Simd, class T>
class WordPacker {
 public:
  [[gnu::always_inline]] WordPacker(int size, const Packing& packing)
      : positions_(packing.positions),
        values_(static_cast<T*>(packing.values)),
        // Compression is worth it from about one mark in two vectors. It may write a whole word's
        // worth, so the last values always go by position.
        last_start_(2 * packing.marks * Simd::template kCompressLanes<T> > size
                        ? packing.count - kWordBits
                        : -1) {}

  // `elements` are the 64 from position `first` on.
  [[gnu::always_inline]] void add(const T* elements, int first, uint64_t word, int64_t ahead) {
    prefetch_ahead<kWordBits * sizeof(T)>(elements, ahead);
    if constexpr (Simd::template kCompressLanes<T> > 1) {
      if (listed_ <= last_start_) {
        prefetch_ahead<kWordBits * sizeof(T) / 2>(values_ + listed_, 1024);
        listed_ +=
            Simd::compress_and_list(elements, word, values_ + listed_, first, positions_ + listed_);
        copied_ = listed_;
        return;
      }
    }
    listed_ = Simd::list_bits(word, first, positions_ + listed_) - positions_;
  }

  // Like `add`, for fewer than 64 elements.
  [[gnu::always_inline]] void add_few(const T* elements, int first, uint64_t word) {
    for (; word != 0; word &= word - 1, ++listed_) {
      const int index = Simd::lowest_bit(word);
      positions_[listed_] = static_cast<uint16_t>(first + index);
      if (listed_ <= last_start_) values_[copied_++] = elements[index];
    }
  }

  int copied() const { return static_cast<int>(copied_); }

 private:
  uint16_t* positions_;
  T* values_;
  int64_t last_start_;
  int64_t listed_ = 0;
  int64_t copied_ = 0;
};

template <class Simd, class T>
void scatter_tile(const T* __restrict elements, int size, const Packing packing) {
  int done = 0;
  if (is_dense<Simd>(size, packing.marks)) {
    WordPacker<Simd, T> packer(size, packing);
    int first = 0;
    for (const uint64_t* word = packing.bits; first + kWordBits <= size; first += kWordBits) {
      prefetch_ahead(word, 512);
      packer.add(elements + first, first, *word++, prefetch_distance(kWordBits * sizeof(T)));
    }
    if (first < size) packer.add_few(elements + first, first, packing.bits[first / kWordBits]);
    done = packer.copied();
  } else {
    compact_tile<Simd>(packing.bits, size, packing.marks, packing.positions);
  }
  T* __restrict const values = static_cast<T*>(packing.values);
#pragma GCC unroll 4
  for (; done < packing.count; ++done) {
    prefetch_ahead(elements + packing.positions[done]);
    values[done] = elements[packing.positions[done]];
  }
}

// The `size` bits from bit `first` on, for a size from 1 to 64.
[[gnu::always_inline]] inline uint64_t bits_from(const uint64_t* bits, unsigned first,
                                                 unsigned size) {
  const unsigned shift = first % kWordBits;
  const uint64_t low = bits[first / kWordBits] >> shift;
  const uint64_t high = bits[(first + size - 1) / kWordBits] << (-shift % kWordBits);
  return (low | high) & ~uint64_t{0} >> (kWordBits - size);
}

// Lists all marks, and returns how many values it has copied.
template <class Simd, class T>
int pack_dense_rows(const TileRows& rows, const Packing packing) {
  WordPacker<Simd, T> packer(rows.size, packing);
  for (int row = 0; row < rows.count; ++row) {
    const T* elements = rows.elements<T>(row);
    const int begin = rows.begin(row);
    const int size = rows.end(row) - begin;
    const int64_t ahead = rows.ahead<T>(row);
    prefetch_ahead(elements + size - 1, ahead);
    if (size < kWordBits) {
      packer.add_few(elements, begin, bits_from(packing.bits, begin, size));
      continue;
    }
    for (int next = 0; next < size; next += kWordBits) {
      // The last word of a row overlaps the one before.
      const int first = min_of(next, size - kWordBits);
      const uint64_t word = bits_from(packing.bits, begin + first, kWordBits);
      packer.add(elements + first, begin + first, word & ~uint64_t{0} << (next - first), ahead);
    }
  }
  return packer.copied();
}

template <class Simd, class T>
void scatter_rows(const TileRows& rows, const Packing packing) {
  const int size = rows.size;
  int done = 0;
  if (is_dense<Simd>(size, packing.marks)) {
    done = pack_dense_rows<Simd, T>(rows, packing);
  } else {
    compact_tile<Simd>(packing.bits, size, packing.marks, packing.positions);
  }
  // A multiplication finds each position's row, where a branch would mispredict once for each row.
  // It is exact because both the position and the length are below 2^16.
  const uint64_t inverse = UINT32_MAX / static_cast<uint32_t>(rows.length) + 1;
  const uint64_t skew = rows.length - rows.first_length;
  uintptr_t origins[TileRows::kMost];
  for (int row = 0; row < rows.count; ++row) {
    origins[row] = reinterpret_cast<uintptr_t>(rows.elements<T>(row)) - rows.begin(row) * sizeof(T);
  }
  const int64_t ahead = rows.ahead<T>(0);
  T* __restrict const values = static_cast<T*>(packing.values);
#pragma GCC unroll 4
  for (; done < packing.count; ++done) {
    const uint64_t position = packing.positions[done];
    const uintptr_t address = origins[(position + skew) * inverse >> 32] + position * sizeof(T);
    const T* element = reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
    prefetch_ahead(element, ahead);
    values[done] = *element;
  }
}

RLE_SIMD_END
