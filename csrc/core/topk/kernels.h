// What a back end provides for finding the elements of greatest magnitude.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "core/context.h"
#include "core/selector.h"

namespace rle {

// A range of the input that has a top k of its own.
struct Segment {
  int64_t begin;
  int64_t size;
  int64_t k;             // From 1 to `size`.
  int64_t first_output;  // Where its k positions begin in the output.
};

// Turns an element's bits into an integer that sorts like its magnitude, with NaN above infinity.
struct Magnitude {
  uint64_t mask;     // Drops a float's sign.
  uint64_t ceiling;  // The least NaN, if all NaNs tie.

  static Magnitude of(Dtype dtype, bool nans_tie) {
    if (dtype == Dtype::kUInt64) return {UINT64_MAX, UINT64_MAX};
    const uint64_t mask = nonzero_bits(dtype).low;
    const auto infinity = static_cast<uint64_t>(magnitude_limit(INFINITY, dtype));
    return {mask, nans_tie ? infinity + 1 : mask};
  }

  template <class T>
  RLE_HOST_DEVICE T operator()(T element) const {
    return min_of<T>(element & static_cast<T>(mask), static_cast<T>(ceiling));
  }
};

struct TopkTask {
  const void* elements;  // Contiguous, in device memory.
  Dtype dtype;           // A real float of 16 bits or more, or uint64.
  Magnitude magnitude;
  std::span<const Segment> segments;  // In host memory. There is at least one.
  int64_t* positions;                 // In device memory.
};

// Calls `body.operator()<T>()`, where T is the unsigned type as wide as the task's elements.
template <class Body>
void with_topk_width(const TopkTask& task, const Body& body) {
  if (width_of(task.dtype) == 2) return body.template operator()<uint16_t>();
  if (width_of(task.dtype) == 4) return body.template operator()<uint32_t>();
  body.template operator()<uint64_t>();
}

class TopkKernels {
 public:
  // Writes the positions of each segment's top k in ascending order. Ties go to the earlier
  // element. Never waits for the device, and copies nothing to it for a single segment. The top 2
  // of [1, -3, 2, 2] are at [1, 2].
  virtual void select(Context&, const TopkTask&) const = 0;

 protected:
  ~TopkKernels() = default;
};

}  // namespace rle
