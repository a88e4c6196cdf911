#pragma once

#include "core/topk/kernels.h"

namespace rle::cuda {

class CudaTopkKernels final : public TopkKernels {
 public:
  void select(Context&, const TopkTask&) const override;
};

}  // namespace rle::cuda
