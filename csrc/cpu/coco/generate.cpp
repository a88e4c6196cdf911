// Runs a generator on whole masks. See Note [Generators] in core/coco/generators.h.
#include "cpu/coco/collect.h"
#include "cpu/coco/kernels.h"

namespace rle::cpu {

void CpuCocoKernels::generate(Context& context, const coco::Generation& task, int64_t* offsets,
                              const coco::AllocateEdges& allocate) const {
  const auto run = [&](const auto& generator) {
    collect_masks(context, task.count, task.edges * coco::kBytesPerEdge, offsets, allocate, [&] {
      return [generator, sizes = task.sizes](int64_t mask, coco::EdgeList& edges) {
        const coco::Size size = sizes[mask];
        if (size.height > 0 && size.width > 0) generator(mask, size, {0, size.width}, edges);
      };
    });
  };
  std::visit(run, task.generator);
}

}  // namespace rle::cpu
