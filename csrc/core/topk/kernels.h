// What a back end provides for finding the elements of greatest magnitude.
#pragma once

#include <cstdint>
#include <span>

#include "core/context.h"
#include "core/dtype.h"

namespace rle {

// A range of the input that has a top k of its own.
struct Segment {
  int64_t begin;
  int64_t size;
  int64_t k;             // From 1 to `size`.
  int64_t first_output;  // Where its k positions begin in the output.
};

struct TopkTask {
  const void* elements;               // Contiguous, in device memory.
  Dtype dtype;                        // float32 or float64.
  std::span<const Segment> segments;  // In host memory. There is at least one.
  int64_t* positions;                 // In device memory.
};

// A float's bits without the sign. As integers they sort like magnitudes, with NaN above infinity.
template <class T>
RLE_HOST_DEVICE T magnitude_bits(T element) {
  return element & (~T{0} >> 1);
}

class TopkKernels {
 public:
  // Writes the positions of each segment's top k in ascending order. Ties go to the earlier
  // element. Never waits for the device. The top 2 of [1, -3, 2, 2] are at [1, 2].
  virtual void select(Context&, const TopkTask&) const = 0;

 protected:
  ~TopkKernels() = default;
};

}  // namespace rle
