#pragma once

#include "core/topk/kernels.h"

namespace rle::cpu {

class CpuTopkKernels final : public TopkKernels {
 public:
  void select(Context&, const TopkTask&) const override;
};

}  // namespace rle::cpu
