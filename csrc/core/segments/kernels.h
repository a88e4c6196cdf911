// What a back end provides for work by the bounds of runs. See Note [Bounds] in bounds.h.
#pragma once

#include "core/runs/kernels.h"
#include "core/segments/reduction.h"

namespace rle {

// None of these waits, and all stay in bounds whatever the entries, bounds and numbers hold.
class SegmentKernels {
 public:
  // The tables of the items are in host memory.
  virtual void bound(Context&, const EntryIndex&, const Bounder&) const = 0;

  // For lengths [2, 1], the numbers are [1, 1, 2] and the positions [0, 1, 0].
  virtual void label(Context&, const Labelling&) const = 0;

  // In each of these three, all operands have slices of one shape, which is not empty.
  virtual void test(Context&, const SliceTest&) const = 0;
  virtual void copy(Context&, const SliceCopy&) const = 0;
  virtual void reduce(Context&, const Reduction&) const = 0;

 protected:
  ~SegmentKernels() = default;
};

}  // namespace rle
