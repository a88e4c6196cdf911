// The mask step of the COCO encoder: a bitmask of the foreground in column-major order. Pixels are
// read in memory order, so only bits are ever transposed. Each bit is made by one thread, and all
// later steps use that bit, so the edges fit together even if another stream writes the pixels.
#pragma once

#include "core/coco/kernels.h"
#include "cuda/launch.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda {

// The bitmask, indexed by [mask][column][band]. A band is 32 rows, so a word holds one band of one
// column. Each column has at least one spare bit at the bottom. The spare bits repeat the column's
// last pixel, with which the next column's first pixel is compared. In a mask's last column they
// are 0, which gives the edge that ends the final run.
struct ChangeWords {
  static constexpr int kChunks = 8;
  static constexpr int kTileSize = kChunks * kWarpThreads;

  uint32_t* words;
  int64_t size;   // In words.
  int64_t bands;  // Per column.

  // Gives this lane's words of the tile that starts at word `first`, with a bit for each pixel that
  // differs from the one before it. Words from `end` on read as 0.
  RLE_DEVICE void load(int64_t first, int64_t end, uint32_t* changes) const {
    const int count = static_cast<int>(min_of<int64_t>(end - first, kTileSize));
    const uint32_t* lane_words = hold_global(words + first + lane_index());
    RLE_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int place = chunk * kWarpThreads;
      const bool exists = lane_index() < count - place;
      const uint32_t word = exists ? lane_words[place] : 0;
      const bool follows = exists && (chunk > 0 || first + lane_index() > 0);
      changes[chunk] = word ^ (word << 1 | (follows ? lane_words[place - 1] : 0) >> 31);
    }
  }

  // Counts the changes in the words that `load` gives to all lanes.
  RLE_DEVICE uint32_t count(int64_t first, int64_t end) const {
    uint32_t changes[kChunks];
    load(first, end, changes);
    uint32_t lane_count = 0;
    RLE_UNROLL
    for (const uint32_t word : changes) lane_count += count_bits(word);
    return warp_sum(lane_count);
  }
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
                                  : kReading == Reading::kColumns ? max_of<int>(4 / sizeof(T), 1)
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
  // Set to 1 if an unusual pixel is found. Null unless the foreground `watches`.
  uint32_t* unusual;
  int64_t strips = ceil_div(pixels.width, kGroupThreads* kColumns);
  const T* last = address(pixels.count - 1, pixels.height - 1, pixels.width - 1);

  int64_t threads() const { return pixels.count * strips * changes.bands * kGroupThreads; }

  struct Patch {
    const T* first;
    int rows;
    int columns;
    bool suspect = false;  // A loaded pixel, which may lie outside the patch, may be unusual.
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
    Patch patch{address(mask, row, column),
                static_cast<int>(min_of<int64_t>(pixels.height - row, kWordBits)),
                static_cast<int>(min_of<int64_t>(pixels.width - column, kColumns))};
    if (patch.rows == 0) return;  // The band above writes this word, which has only spare bits.

    uint32_t words[kColumns] = {};
    if constexpr (kReading == Reading::kRows) {
      read_rows(patch, words);
    } else if constexpr (kReading == Reading::kColumns) {
      read_columns(patch, words);
    } else {
      words[0] = read_elements(patch, patch.first);
    }

    const uint32_t valid_rows = patch.rows < kWordBits ? (1U << patch.rows) - 1 : ~0U;
    const int last_column = column + kColumns >= pixels.width ? patch.columns - 1 : -1;
    const bool fills_last_word = row + kWordBits == pixels.height;
    uint32_t* out = changes.words + (mask * pixels.width + column) * changes.bands + band;
    RLE_UNROLL
    for (int patch_column = 0; patch_column < kColumns; ++patch_column, out += changes.bands) {
      if (patch_column >= patch.columns) break;
      const uint32_t spare =
          patch_column == last_column ? 0 : 0U - (words[patch_column] >> (patch.rows - 1) & 1);
      out[0] = (words[patch_column] & valid_rows) | (spare & ~valid_rows);
      if (fills_last_word) out[1] = spare;
    }
    // One-byte pixels are seldom floats, so their loops skip the watch and are inspected here.
    if (foreground.watches && (patch.suspect || sizeof(T) == 1)) inspect(patch);
  }

 private:
  RLE_DEVICE void inspect(const Patch& patch) const {
    RLE_NO_UNROLL
    for (int row = 0; row < patch.rows; ++row) {
      RLE_NO_UNROLL
      for (int patch_column = 0; patch_column < patch.columns; ++patch_column) {
        const T pixel = patch.first[row * pixels.row_stride + patch_column * pixels.column_stride];
        if (foreground.unusual<kThresholded>(pixel)) return atomic_or(unusual, 1);
      }
    }
  }

  RLE_DEVICE void watch(Patch& patch, const Vector& vector) const {
    if constexpr (sizeof(T) > 1) {
      const uint32_t bits = vector.words[0] | vector.words[1] | vector.words[2] | vector.words[3];
      if (!foreground.watches || bits == 0) return;
      RLE_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        patch.suspect |= foreground.unusual<kThresholded>(get_lane<T>(vector, lane));
      }
    }
  }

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

  RLE_DEVICE uint32_t read_elements(Patch& patch, const T* next) const {
    uint32_t word = 0;
    int row = 0;
    RLE_NO_UNROLL
    for (; row + kLoads <= patch.rows; row += kLoads) {
      uint32_t bits = 0;
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load, next += pixels.row_stride) {
        bits |= has(*next) ? 1U << load : 0;
      }
      word |= bits << row;
    }
    RLE_NO_UNROLL
    for (; row < patch.rows; ++row, next += pixels.row_stride) word |= has(*next) ? 1U << row : 0;
    // A test in the loops would take more registers than the kernel has.
    patch.suspect |= word != 0;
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
  RLE_DEVICE void read_rows(Patch& patch, uint32_t* words) const {
    constexpr int kLaneBits = min_of<int>(8 * sizeof(T), 32);
    RLE_NO_UNROLL
    for (int row = 0; row < kWordBits; row += kLoads) {
      const auto first_of = [&](int load) {
        return patch.first + min_of(row + load, patch.rows - 1) * pixels.row_stride;
      };
      // Each row's result is shifted into the top of its column's lane.
      Vector bits{};
      const auto take = [&](const Vector& vector) {
        watch(patch, vector);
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
      for (int patch_column = 0; patch_column < kColumns; ++patch_column) {
        const uint64_t newest = get_lane<T>(bits, patch_column) >> (kLaneBits - kLoads);
        words[patch_column] = static_cast<uint32_t>((newest << 32 | words[patch_column]) >> kLoads);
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

  RLE_DEVICE void read_columns(Patch& patch, uint32_t* words) const {
    constexpr int kInFlight = min_of(kLoads, kWordBits / kLanes<T>);
    RLE_UNROLL
    for (int patch_column = 0; patch_column < kColumns; ++patch_column) {
      if (patch_column >= patch.columns) break;
      const T* first = patch.first + patch_column * pixels.column_stride;
      if (!windows_fit(first, first + kWordBits)) {
        words[patch_column] = read_elements(patch, first);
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
          const Vector vector = windows[load].vector();
          watch(patch, vector);
          words[patch_column] |= lane_bits(vector) << (row + load * kLanes<T>);
        }
      }
    }
  }
};

}  // namespace rle::cuda
