#pragma once

#include "core/segments/kernels.h"

namespace rle::cuda {

class CudaSegmentKernels final : public SegmentKernels {
 public:
  // bounds.cu
  void bound(Context&, const EntryIndex&, const Bounder&) const override;
  void label(Context&, const Labelling&) const override;
  // slices.cu
  void test(Context&, const SliceTest&) const override;
  void copy(Context&, const SliceCopy&) const override;
  // reduce.cu
  void reduce(Context&, const Reduction&) const override;
};

}  // namespace rle::cuda
