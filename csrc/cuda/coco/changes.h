// The mask step of the COCO encoder: a bitmask of the pixels that differ from the one before them
// in column-major order. Pixels are read in memory order, so only bits are ever transposed.
#pragma once

#include "core/coco/kernels.h"
#include "cuda/launch.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda {

// The bitmask, indexed by [mask][column][band]. A band is 32 rows, so a word holds one band of one
// column. Each column has an extra row at the bottom. If a mask's last pixel is foreground, its
// last column sets that bit, for the edge that ends the final run.
struct ChangeWords {
  static constexpr int kTileSize = 8 * kWarpThreads;

  uint32_t* words;
  uint32_t* counts;  // The set bits in each tile of kTileSize words. Must be zeroed first.
  int64_t size;      // In words.
  int64_t bands;     // Per column.
};

// Foreground::has for four 1-byte or two 2-byte pixels at once (SWAR, as in test_word). Sets the
// top bit of each foreground pixel.
template <bool kThresholded, class T>
class WordPredicate {
 public:
  explicit WordPredicate(const coco::Foreground& foreground)
      : bits_(in_each_lane<T>(static_cast<T>(foreground.bits))),
        top_clear_(range_of(foreground.top_clear, 0)),
        top_set_(range_of(foreground.top_set, kTop)) {}

  RLE_DEVICE uint32_t operator()(uint32_t pixels) const {
    if constexpr (!kThresholded) return test_word<Predicate::kAnyBit, T>(pixels, bits_);
    const uint32_t low = pixels & ~in_each_lane<T>(kTop);
    return ((top_clear_.has(low) & ~pixels) | (top_set_.has(low) & pixels)) & in_each_lane<T>(kTop);
  }

 private:
  static constexpr uint32_t kTop = sizeof(T) == 1 ? 0x80 : 0x8000;

  // Adding `from` to a pixel's low bits carries into its top bit if the pixel is at or past the
  // start of the range. Adding `beyond` does so if it is past the end.
  struct Range {
    uint32_t from;
    uint32_t beyond;

    RLE_DEVICE uint32_t has(uint32_t low) const { return (low + from) & ~(low + beyond); }
  };

  static Range range_of(coco::Foreground::Range range, uint32_t top) {
    const auto from = static_cast<uint32_t>(kTop + top - range.first);
    return {in_each_lane<T>(from), in_each_lane<T>(from - static_cast<uint32_t>(range.count))};
  }

  uint32_t bits_;
  Range top_clear_;
  Range top_set_;
};

// How pixels are loaded: as vectors along contiguous rows or columns, or one by one.
enum class Reading : uint8_t { kRows, kColumns, kElements };

// A thread takes a patch: one band of a few columns.
template <bool kThresholded, class T, Reading kReading>
struct FindChangesKernel {
  static constexpr int kResidentThreads =
      tuning::resident_threads(true, kReading == Reading::kElements ? 40 : 80);
  static constexpr int kColumns = kReading == Reading::kRows      ? kLanes<T>
                                  : kReading == Reading::kColumns ? greater<int>(4 / sizeof(T), 1)
                                                                  : 1;
  static constexpr int kLoads = 4;

  // This many consecutive threads take adjacent patches, so that their loads coalesce. The next
  // group takes the band below, whose words come next in the bitmask.
  static constexpr int kGroupThreads = kReading == Reading::kRows      ? 8
                                       : kReading == Reading::kColumns ? 1
                                                                       : kWarpThreads;

  coco::Pixels pixels;
  coco::Foreground foreground;
  WordPredicate<kThresholded, T> word_test;
  ChangeWords changes;
  int64_t strips = ceil_div(pixels.width, kGroupThreads* kColumns);
  const T* last = address(pixels.count - 1, pixels.height - 1, pixels.width - 1);

  int64_t threads() const { return pixels.count * strips * changes.bands * kGroupThreads; }

  struct Patch {
    const T* first;
    int rows;
    int columns;
  };

  RLE_DEVICE void operator()(int64_t index) const {
    // A strip is the columns of one group of threads, over all bands.
    const int64_t strip = index / kGroupThreads / changes.bands;
    const int64_t band = index / kGroupThreads - strip * changes.bands;
    const int64_t mask = strip / strips;
    const int64_t column =
        ((strip - mask * strips) * kGroupThreads + index % kGroupThreads) * kColumns;
    if (column >= pixels.width) return;
    const int64_t row = band * kWordBits;
    const Patch patch{address(mask, row, column),
                      static_cast<int>(lesser<int64_t>(pixels.height - row, kWordBits)),
                      static_cast<int>(lesser<int64_t>(pixels.width - column, kColumns))};

    // The pixel before a column's first is the last of the column before.
    const T* above =
        band > 0 ? patch.first - pixels.row_stride : address(mask, pixels.height - 1, column - 1);
    const int skipped = band == 0 && column == 0 ? 1 : 0;
    uint32_t before =
        0;  // A bit for each column: whether the pixel before the patch is foreground.
    RLE_UNROLL
    for (int own = 0; own < kColumns; ++own) {
      const bool exists = own >= skipped && own < patch.columns;
      const T pixel = exists ? above[own * pixels.column_stride] : T{};
      before |= exists && has(pixel) ? 1U << own : 0;
    }

    uint32_t words[kColumns] = {};
    if constexpr (kReading == Reading::kRows) {
      read_rows(patch, words);
    } else if constexpr (kReading == Reading::kColumns) {
      read_columns(patch, words);
    } else {
      words[0] = read_elements(patch.first, patch.rows);
    }

    const uint32_t valid_rows = patch.rows < kWordBits ? (1U << patch.rows) - 1 : ~0U;
    const int last_column = column + kColumns >= pixels.width ? patch.columns - 1 : -1;
    int64_t word_index = (mask * pixels.width + column) * changes.bands + band;
    RLE_UNROLL
    for (int own = 0; own < kColumns; ++own, word_index += changes.bands) {
      if (own >= patch.columns) break;
      const uint32_t word = words[own] & valid_rows;
      const uint32_t changed =
          (word ^ (word << 1 | (before >> own & 1))) & (own == last_column ? ~0U : valid_rows);
      changes.words[word_index] = changed;
      if (changed == 0) continue;
      atomic_add(changes.counts + static_cast<uint64_t>(word_index) / ChangeWords::kTileSize,
                 static_cast<uint32_t>(count_bits(changed)));
    }
  }

 private:
  RLE_HOST_DEVICE const T* address(int64_t mask, int64_t row, int64_t column) const {
    return reinterpret_cast<const T*>(pixels.data) + mask * pixels.mask_stride +
           row * pixels.row_stride + column * pixels.column_stride;
  }

  RLE_DEVICE bool has(T pixel) const { return foreground.has<kThresholded>(pixel); }

  // Whether each Window that starts from `low` to `high` reads only the tensor's memory.
  RLE_DEVICE bool windows_fit(const T* low, const T* high) const {
    return reinterpret_cast<const char*>(low) - misalignment(low) >= pixels.data &&
           last - high >= 2 * kLanes<T>;
  }

  RLE_DEVICE uint32_t read_elements(const T* next, int rows) const {
    uint32_t word = 0;
    int row = 0;
    RLE_NO_UNROLL
    for (; row + kLoads <= rows; row += kLoads) {
      uint32_t bits = 0;
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load, next += pixels.row_stride) {
        bits |= has(*next) ? 1U << load : 0;
      }
      word |= bits << row;
    }
    RLE_NO_UNROLL
    for (; row < rows; ++row, next += pixels.row_stride) word |= has(*next) ? 1U << row : 0;
    return word;
  }

  // Loads `count` pixels one by one, where a vector load could leave the tensor.
  RLE_DEVICE static Vector gather(const T* first, int count) {
    Vector vector{};
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (lane < count) set_lane(vector, lane, first[lane]);
    }
    return vector;
  }

  // Sets the top bit of each lane that is foreground. For 8-byte lanes, it sets bit 31.
  RLE_DEVICE Vector test(const Vector& vector) const {
    Vector tops{};
    if constexpr (sizeof(T) <= 2) {
      RLE_UNROLL
      for (int word = 0; word < 4; ++word) tops.words[word] = word_test(vector.words[word]);
    } else {
      RLE_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        tops.words[lane * sizeof(T) / 4] = has(get_lane<T>(vector, lane)) ? 1U << 31 : 0;
      }
    }
    return tops;
  }

  // Fills a word for each column. Rows past the patch's end load its last row again, and the caller
  // clears their bits.
  RLE_DEVICE void read_rows(const Patch& patch, uint32_t* words) const {
    constexpr int kLaneBits = lesser<int>(8 * sizeof(T), 32);
    if (patch.rows == 0) return;
    RLE_NO_UNROLL
    for (int row = 0; row < kWordBits; row += kLoads) {
      const auto first_of = [&](int load) {
        return patch.first + lesser(row + load, patch.rows - 1) * pixels.row_stride;
      };
      // Each row's result is shifted into the top of its column's lane.
      Vector bits{};
      const auto take = [&](const Vector& vector) {
        const Vector tops = test(vector);
        RLE_UNROLL
        for (int word = 0; word < 4; ++word) {
          bits.words[word] = bits.words[word] >> 1 | tops.words[word];
        }
      };
      if (windows_fit(first_of(0), first_of(kLoads - 1))) {
        Window<T> windows[kLoads];
        RLE_UNROLL
        for (int load = 0; load < kLoads; ++load) windows[load].load(first_of(load));
        RLE_UNROLL
        for (const Window<T>& window : windows) take(window.vector());
      } else {
        RLE_NO_UNROLL
        for (int load = 0; load < kLoads; ++load) {
          take(gather(first_of(load), patch.columns));
        }
      }
      RLE_UNROLL
      for (int own = 0; own < kColumns; ++own) {
        const uint64_t newest = get_lane<T>(bits, own) >> (kLaneBits - kLoads);
        words[own] = static_cast<uint32_t>((newest << 32 | words[own]) >> kLoads);
      }
    }
  }

  RLE_DEVICE uint32_t lane_bits(const Vector& vector) const {
    const Vector tops = test(vector);
    if constexpr (sizeof(T) <= 2) return gather_top_bits<T>(tops);
    uint32_t bits = 0;
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      bits |= tops.words[lane * sizeof(T) / 4] >> (31 - lane);
    }
    return bits;
  }

  RLE_DEVICE void read_columns(const Patch& patch, uint32_t* words) const {
    constexpr int kInFlight = lesser(kLoads, kWordBits / kLanes<T>);
    RLE_UNROLL
    for (int own = 0; own < kColumns; ++own) {
      if (own >= patch.columns) break;
      const T* first = patch.first + own * pixels.column_stride;
      if (!windows_fit(first, first + kWordBits)) {
        words[own] = read_elements(first, patch.rows);
        continue;
      }
      RLE_NO_UNROLL
      for (int row = 0; row < patch.rows; row += kInFlight * kLanes<T>) {
        Window<T> windows[kInFlight];
        RLE_UNROLL
        for (int load = 0; load < kInFlight; ++load) {
          windows[load].load(first + row + load * kLanes<T>);
        }
        RLE_UNROLL
        for (int load = 0; load < kInFlight; ++load) {
          words[own] |= lane_bits(windows[load].vector()) << (row + load * kLanes<T>);
        }
      }
    }
  }
};

}  // namespace rle::cuda
