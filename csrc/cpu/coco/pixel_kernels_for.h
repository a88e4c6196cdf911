// Implements PixelKernels with the primitives of one instruction set.
#pragma once

#include <cstring>

#include "cpu/coco/pixel_kernels.h"
#include "cpu/prefetch.h"
#include "cpu/simd/target.h"
#include "cpu/simd/tile_kernels.h"

RLE_SIMD_BEGIN

template <class Simd>
class PixelKernelsFor final : public PixelKernels {
 public:
  Changes* search_rows(const coco::Foreground& foreground, const Band& band, uint64_t* above,
                       Seen& seen, Changes* changes) const override {
    coco::with_foreground(foreground, [&]<bool kThresholded, class T>() {
      changes = search_band<kThresholded, T>(foreground, band, above, seen, changes);
    });
    return changes;
  }

  Changes* search_column(const coco::Foreground& foreground, const char* data, int64_t first_row,
                         int64_t rows, int64_t column, bool& inside, Seen& seen,
                         Changes* changes) const override {
    coco::with_foreground(foreground, [&]<bool kThresholded, class T>() {
      Changes* next = changes;
      uint64_t before = inside ? 1 : 0;
      const auto compare = [&](int64_t first, uint64_t word, int size) {
        const uint64_t bits = (word ^ (word << 1 | before)) & ~uint64_t{0} >> (kWordBits - size);
        before = word >> (size - 1);
        next = note(bits, first_row + first, column, next);
      };
      for_each_word<kThresholded>(foreground, reinterpret_cast<const T*>(data), rows, seen,
                                  compare);
      inside = before != 0;
      changes = next;
    });
    return changes;
  }

  void fill_down(uint8_t* pixels, int64_t pitch, int64_t rows, int64_t columns) const override {
    for (int64_t row = 1; row < rows; ++row) {
      xor_into(pixels + row * pitch, pixels + (row - 1) * pitch, columns);
    }
  }

 private:
  // Looks for unusual pixels among 64.
  template <bool kThresholded, class T>
  [[gnu::noinline]] static void watch(const coco::Foreground& foreground, const T* pixels,
                                      Seen& seen) {
    // Without a threshold, the foreground nearly always has a single value. One comparison with
    // that value then clears all 64 pixels.
    const auto usual = static_cast<T>(seen.usual);
    T suspects = 0;
    for (int index = 0; index < kWordBits; ++index) {
      if constexpr (kThresholded) {
        suspects |= foreground.unusual<true>(pixels[index]) ? 1 : 0;
      } else {
        suspects |= pixels[index] != usual ? pixels[index] : 0;
      }
    }
    for (int index = 0; suspects != 0 && !seen.unusual && index < kWordBits; ++index) {
      const T pixel = pixels[index];
      seen.unusual = foreground.unusual<kThresholded>(pixel);
      if (pixel != 0) seen.usual = pixel;
    }
  }

  static void xor_into(uint8_t* __restrict row, const uint8_t* __restrict above, int64_t size) {
    for (int64_t column = 0; column < size; ++column) row[column] ^= above[column];
  }

  // Always writes, as a branch would mispredict along every outline.
  [[gnu::always_inline]] static Changes* note(uint64_t bits, int64_t row, int64_t column,
                                              Changes* changes) {
    *changes = {bits, static_cast<uint32_t>(row), static_cast<uint32_t>(column)};
    return changes + (bits != 0);
  }

  template <bool kThresholded, class T>
  [[gnu::always_inline]] static uint64_t word_at(const coco::Foreground& foreground,
                                                 const T* pixels, Seen& seen) {
    prefetch_ahead<kWordBits * sizeof(T)>(pixels);
    uint64_t word = 0;
    if constexpr (kThresholded) {
      uint8_t flags[kWordBits];
      for (int index = 0; index < kWordBits; ++index) {
        flags[index] = foreground.has<true>(pixels[index]);
      }
      word = Simd::template test<Predicate::kAnyBit, uint8_t>(flags, nullptr, 0xFF);
    } else {
      word = Simd::template test<Predicate::kAnyBit, T>(pixels, nullptr,
                                                        static_cast<T>(foreground.bits));
    }
    if (foreground.watches && word != 0) [[unlikely]]
      watch<kThresholded>(foreground, pixels, seen);
    return word;
  }

  // Calls visit(first, word, size) with the bits of a line, 64 at a time and then the rest.
  template <bool kThresholded, class T, class Visit>
  [[gnu::always_inline]] static void for_each_word(const coco::Foreground& foreground,
                                                   const T* line, int64_t size, Seen& seen,
                                                   const Visit& visit) {
    int64_t first = 0;
    for (; first + kWordBits <= size; first += kWordBits) {
      visit(first, word_at<kThresholded>(foreground, line + first, seen), kWordBits);
    }
    const auto tail = static_cast<int>(size - first);
    if (tail == 0) return;
    uint64_t last = 0;
    if (first > 0) {
      last = word_at<kThresholded>(foreground, line + size - kWordBits, seen) >> (kWordBits - tail);
    } else {
      T padded[kWordBits] = {};
      std::memcpy(padded, line, tail * sizeof(T));
      last = word_at<kThresholded>(foreground, padded, seen) & ((uint64_t{1} << tail) - 1);
    }
    visit(first, last, tail);
  }

  // Takes the foreground and the band by value, so that no store can alias them.
  template <bool kThresholded, class T>
  static Changes* search_band(const coco::Foreground foreground, const Band band, uint64_t* above,
                              Seen& seen, Changes* changes) {
    for (int64_t row = 0; row < band.rows; ++row) {
      uint64_t* before = above;
      const auto compare = [&](int64_t first, uint64_t word, int /*size*/) {
        changes = note(word ^ *before, band.first_row + row, first, changes);
        *before++ = word;
      };
      const auto* line = reinterpret_cast<const T*>(band.data + row * band.pitch);
      for_each_word<kThresholded>(foreground, line, band.columns, seen, compare);
    }
    return changes;
  }
};

RLE_SIMD_END
