// Reduces the slices of each run. See Note [Partial results] in core/segments/reduction.h.
#include "cpu/segments/kernels.h"
#include "cpu/segments/reducer.h"
#include "cpu/simd/instruction_set.h"

namespace rle::cpu {

void CpuSegmentKernels::reduce(Context& context, const Reduction& reduction) const {
  const BlockKernels& kernels = instruction_set().blocks;
  void* partials = scratch<double>(context, ReducePass::partials(reduction));
  ReducePass::for_each(reduction, [&](const ReducePass& pass) {
    const int64_t weight = min_of<int64_t>(reduction.from.count / pass.tasks(), 1024) + 1;
    for_each_block(context, pass.tasks(), weight, reduction.from, reduction.to,
                   [&](const Block& block) { kernels.reduce(pass, partials, block); });
  });
}

}  // namespace rle::cpu
