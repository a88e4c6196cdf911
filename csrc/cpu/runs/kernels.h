#pragma once

#include "core/runs/kernels.h"

namespace rle::cpu {

class CpuRunKernels final : public RunKernels {
 public:
  // encode.cpp
  Marks mark(Context&, const EncodeTask&, bool wait) const override;
  void emit(Context&, const EncodeTask&, const Marks&, const EncodeOutput&) const override;
  // index.cpp
  EntryIndex index(Context&, Entries&, const Items&, bool check) const override;
  // decode.cpp
  void expand(Context&, const Entries&, const EntryIndex&, const Items&,
              const Operand& dense) const override;
  // update.cpp
  void update(Context&, const Entries&, const EntryIndex&, const Items&, const Operand& dense,
              const Update&) const override;
  // sum_runs.cpp
  void sum_runs(Context&, const Entries&, const EntryIndex&, const Items&, const Operand& dense,
                Dtype dtype) const override;
};

}  // namespace rle::cpu
