// What a back end provides for finding the elements of greatest magnitude.
#pragma once

#include <cstdint>
#include <span>

#include "core/context.h"
#include "core/dtype.h"

namespace rle {

// A stretch of the input that competes only within itself.
struct Contest {
  int64_t begin;
  int64_t size;
  int64_t winners;       // From 1 to `size`.
  int64_t first_winner;  // Its place in the output.
};

struct LargestTask {
  const void* elements;               // Contiguous, in device memory.
  Dtype dtype;                        // float32 or float64.
  std::span<const Contest> contests;  // In host memory. There is at least one.
  int64_t* positions;                 // In device memory.
};

// The bits of a float but its sign. They order as magnitudes do, with NaN above infinity.
template <class T>
RLE_HOST_DEVICE T magnitude_bits(T element) {
  return element & (~T{0} >> 1);
}

class LargestKernels {
 public:
  // Lists the winners' positions in rising order. Of equal magnitudes, the earlier wins. Never
  // waits for the device. Two winners of [1, -3, 2, 2] are at [1, 2].
  virtual void find(Context&, const LargestTask&) const = 0;

 protected:
  ~LargestKernels() = default;
};

}  // namespace rle
