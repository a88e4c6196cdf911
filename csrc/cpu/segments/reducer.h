// The reduction of one block, as a table entry of each instruction set.
#pragma once

#include "core/segments/reduction.h"
#include "cpu/segments/blocks.h"

namespace rle::cpu {

using ReducePass = ReductionPass<10>;

class BlockKernels {
 public:
  // `partials` holds 8 bytes for each of ReducePass::partials.
  virtual void reduce(const ReducePass& pass, void* partials, const Block& block) const = 0;

 protected:
  ~BlockKernels() = default;
};

}  // namespace rle::cpu
