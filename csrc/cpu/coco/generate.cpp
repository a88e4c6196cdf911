// Runs a generator on whole masks. See Note [Generators] in core/coco/generators.h.
#include "cpu/coco/collect.h"
#include "cpu/coco/crossings.h"
#include "cpu/coco/kernels.h"

namespace rle::cpu {
namespace {

// The generator is copied and all calls are inlined, so the compiler knows that no store aliases
// what the generator reads.
template <class Generator>
[[gnu::flatten]] void generate_mask(const Generator generator, int64_t mask, coco::Size size,
                                    coco::EdgeList& edges) {
  coco::EdgeSink sink(edges);
  generator(mask, size, {0, size.width}, sink);
}

}  // namespace

void CpuCocoKernels::generate(Context& context, const coco::Generation& task, int64_t* offsets,
                              const coco::AllocateEdges& allocate) const {
  const auto run = [&]<class Generator>(const Generator& generator) {
    collect_masks(context, task.count, task.edges * coco::kBytesPerEdge, offsets, allocate, [&] {
      return [generator, sizes = task.sizes, crossings = Crossings()](
                 int64_t mask, coco::EdgeList& edges) mutable {
        const coco::Size size = sizes[mask];
        if (size.height <= 0 || size.width <= 0) return;
        const int64_t first = edges.size();
        if constexpr (std::is_same_v<Generator, coco::Affine>) {
          crossings.warp(generator, mask, size, edges);
        } else {
          generate_mask(generator, mask, size, edges);
        }
        coco::require_unchanged(edges.data() + first, edges.size() - first,
                                size.height * size.width);
      };
    });
  };
  std::visit(run, task.generator);
}

}  // namespace rle::cpu
