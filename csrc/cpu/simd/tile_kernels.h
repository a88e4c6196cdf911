// The steps that work on one contiguous tile, compiled once for each instruction set.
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
  int mask(const Selector& selector, Bits128 constant, const void* elements, const void* other,
           int size, uint64_t* bits) const {
    const int64_t ahead = prefetch_distance(kWordBits * width_of(selector.dtype));
    return mask_row(selector, constant, elements, other, size, bits, ahead);
  }

  // The same, for a caller that knows how many bytes ahead its next reads lie.
  virtual int mask_row(const Selector& selector, Bits128 constant, const void* elements,
                       const void* other, int size, uint64_t* bits, int64_t ahead) const = 0;

  // Lists the positions of the `count` set bits among `size`.
  virtual void compact(const uint64_t* bits, int size, int count, uint16_t* positions) const = 0;

  // Writes exactly `count` steps: the distances between positions, less the bias. `previous` is
  // the position before the first, relative to this tile.
  virtual void write_steps(const uint16_t* positions, int count, int64_t previous, int bias,
                           bool wide, void* steps) const = 0;

  // Copies exactly the first `count` marked elements.
  virtual void scatter(const void* elements, int width, int size, const uint64_t* bits,
                       const uint16_t* positions, int count, void* values) const = 0;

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
