#pragma once

#include "core/segments/kernels.h"

namespace rle::cpu {

class CpuSegmentKernels final : public SegmentKernels {
 public:
  // bounds.cpp
  void bound(Context&, const EntryIndex&, const Bounder&) const override;
  void label(Context&, const Labelling&) const override;
  // slices.cpp
  void test(Context&, const SliceTest&) const override;
  void copy(Context&, const SliceCopy&) const override;
  // reduce.cpp
  void reduce(Context&, const Reduction&) const override;
};

}  // namespace rle::cpu
