#pragma once

#include "core/topk/kernels.h"

namespace rle::cuda {

class CudaLargestKernels final : public LargestKernels {
 public:
  void find(Context&, const LargestTask&) const override;
};

}  // namespace rle::cuda
