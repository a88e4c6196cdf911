// The steps that work on one tile, compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "core/runs/entries.h"
#include "core/selector.h"
#include "cpu/prefetch.h"
#include "cpu/simd/instruction_set.h"

namespace rle::cpu {

inline constexpr int kWordBits = 64;
inline constexpr int kMaxTileSize = 16384;

// compact() may write this many positions past the last.
inline constexpr int kPositionSlack = 64;

// A tile that lies in the rows of a strided tensor. Only its first and last row may be partial.
struct TileRows {
  static constexpr int kShortest = 64;
  static constexpr int kLongest = 2 * kMaxTileSize;
  static constexpr int kMost = kMaxTileSize / kShortest + 16;  // Includes the rows ahead.

  int size;  // In elements, like the lengths.
  int count;
  int length;  // A longer row counts as kLongest.
  int first_length;
  // How many rows ahead to prefetch, which skips their padding. 0 if the rows are long.
  int rows_ahead;
  int64_t skipped_bytes;  // The bytes of the first row that lie before the tile.
  uintptr_t starts[kMost];

  int begin(int row) const { return row == 0 ? 0 : end(row - 1); }
  int end(int row) const { return min_of(first_length + row * length, size); }

  template <class T>
  const T* elements(int row) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<const T*>(starts[row] + (row == 0 ? skipped_bytes : 0));
  }

  // How many bytes ahead of a row to prefetch.
  template <class T>
  int64_t ahead(int row) const {
    if (rows_ahead == 0) return prefetch_distance(kWordBits * sizeof(T));
    return static_cast<int64_t>(starts[row + rows_ahead] - starts[row]);
  }
};

// What the scatter step takes of a tile, and where its results go.
struct Packing {
  const uint64_t* bits;
  int marks;            // How many bits are set.
  int count;            // Exactly the first `count` marked values are copied.
  uint16_t* positions;  // Receives the positions of all marks.
  void* values;
};

// Consecutive entries, with contiguous steps that are int32 or, if `wide`, int64.
struct EntrySpan {
  const void* values;
  const void* steps;
  bool wide;
  int size;
};

// Where expand() stopped: the entries that it finished, the elements that it used of the next
// one's span, and the elements of the output that it covered.
struct Progress {
  int entries;
  int64_t spent;
  int64_t elements;
};

struct StepSum {
  int64_t total;  // Meaningless if any step is negative.
  int32_t least;
};

class TileKernels {
 public:
  // Sets bit i where element i passes, clears the rest of the last word, and returns how many
  // are set. `other` holds the next or reference elements; `constant` is Selector::constant().
  virtual int mask(const Selector& selector, Bits128 constant, const void* elements,
                   const void* other, int size, uint64_t* bits) const = 0;

  // Like the overload above, for any test without a reference. A test for run ends leaves out the
  // last element. `bits` needs one word to spare.
  virtual int mask(const Selector& selector, Bits128 constant, const TileRows& rows,
                   uint64_t* bits) const = 0;

  // Lists the positions of the `count` set bits among `size`.
  virtual void compact(const uint64_t* bits, int size, int count, uint16_t* positions) const = 0;

  // Writes exactly `count` steps: the distances between positions, less the bias. `previous` is
  // the position before the first, relative to this tile.
  virtual void write_steps(const uint16_t* positions, int count, int64_t previous, int bias,
                           bool wide, void* steps) const = 0;

  // Does compact(), and copies marked elements.
  virtual void scatter(const void* elements, int size, int width, const Packing&) const = 0;
  virtual void scatter(const TileRows& rows, int width, const Packing&) const = 0;

  virtual StepSum sum_steps(const int32_t* steps, int count) const = 0;

  // Writes up to `size` elements, starting `spent` elements into the first entry. Sparse entries
  // write only their kept elements. `mean_span` picks the fastest loop and changes no result.
  virtual Progress expand(Coding coding, const EntrySpan& entries, int width, int64_t spent,
                          int64_t mean_span, void* out, int64_t size) const = 0;

 protected:
  ~TileKernels() = default;
};

inline const TileKernels& tile_kernels() { return instruction_set().tiles; }

}  // namespace rle::cpu
