// How masks are painted into a map of labels.
#include "core/coco/mask_tree.h"
#include "cuda/coco/kernels.h"
#include "cuda/launch.h"

namespace rle::cuda {
namespace {

// A thread for each run.
struct CoverRunsKernel {
  coco::MaskList masks;
  coco::MaskTree tree;

  RLE_DEVICE void operator()(int64_t run) const {
    const int64_t mask = last_at_most(0, masks.count, 2 * run,
                                      [this](int64_t index) { return masks.offsets[index]; });
    const auto number = static_cast<uint32_t>(mask + 1);
    tree.cover(masks.edges[2 * run], masks.edges[2 * run + 1],
               [number](uint32_t* node) { atomic_max(node, number); });
  }
};

}  // namespace

// Each thread of a PaintLabels searches every mask, and walks all the runs in its column.
coco::Size CudaCocoKernels::tile_to_paint(Context& /*context*/, const coco::MaskList& masks,
                                          coco::Size size) const {
  const bool few = masks.count == 0 || (masks.count <= 32 && size.height <= 4096);
  return few ? coco::Size{64, 1} : coco::Size{};
}

void CudaCocoKernels::paint_tree(Context& context, const maps::PaintLabels& map) const {
  const auto pixels = static_cast<uint32_t>(map.size.height * map.size.width);
  const int64_t nodes = coco::MaskTree::node_count(pixels);
  const coco::MaskTree tree{scratch<uint32_t>(context, nodes), pixels};
  fill_bytes(context, tree.nodes, 0, nodes * int64_t{sizeof(uint32_t)});
  for_each_index(context, map.masks.edge_count / 2, CoverRunsKernel{map.masks, tree});
  const coco::PaintFromTree paint{tree, map};
  for_each_index(context, paint.tasks(), paint);
}

}  // namespace rle::cuda
