#pragma once

#include "core/topk/kernels.h"

namespace rle::cpu {

class CpuLargestKernels final : public LargestKernels {
 public:
  void find(Context&, const LargestTask&) const override;
};

}  // namespace rle::cpu
