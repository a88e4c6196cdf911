#pragma once

#include "core/runs/kernels.h"

namespace rle::cuda {

class CudaRunKernels final : public RunKernels {
 public:
  // encode.cu
  Marks mark(Context&, const EncodeTask&, bool wait) const override;
  void emit(Context&, const EncodeTask&, const Marks&, const EncodeOutput&) const override;
  Marks encode(Context&, const EncodeTask&, const EncodeOutput&, bool wait) const override;
  // index.cu
  EntryIndex index(Context&, Entries&, const Items&, bool check) const override;
  // decode.cu
  void expand(Context&, const Entries&, const EntryIndex&, const Items&,
              const Operand& dense) const override;
  // update.cu
  void update(Context&, const Entries&, const EntryIndex&, const Items&, const Operand& dense,
              const Update&) const override;
  // sum_runs.cu
  void sum_runs(Context&, const Entries&, const EntryIndex&, const Items&, const Operand& dense,
                Dtype dtype) const override;
};

}  // namespace rle::cuda
