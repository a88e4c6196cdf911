// How masks are painted into a map of labels.
#include <algorithm>

#include "core/coco/mask_tree.h"
#include "cpu/coco/kernels.h"
#include "cpu/parallel.h"

namespace rle::cpu {

coco::Size CpuCocoKernels::tile_to_paint(Context& context, const coco::MaskList& masks,
                                         coco::Size size) const {
  // A node of the tree takes about as long as filling kPixelsPerNode pixels, and each edge costs
  // about kNodesPerEdge nodes.
  constexpr int64_t kPixelsPerNode = 32;
  constexpr int64_t kNodesPerEdge = 8;
  const int64_t pixels = size.height * size.width;
  int64_t painted = 0;
  for (int64_t mask = 0; masks.count > kPixelsPerNode && mask < masks.count; ++mask) {
    painted += coco::area_of(masks[mask]);
  }
  if (painted / kPixelsPerNode > pixels + kNodesPerEdge * masks.edge_count) return {};

  // Narrow strips stay in the cache, but each one visits every mask.
  constexpr int64_t kPixelsPerVisit = 32;
  const int64_t strips =
      max_of<int64_t>(pixels / kPixelsPerVisit / (masks.count + 1), context.threads());
  return {size.height, max_of<int64_t>(ceil_div(size.width, strips), 32)};
}

void CpuCocoKernels::paint_tree(Context& context, const maps::PaintLabels& map) const {
  const auto pixels = static_cast<uint32_t>(map.size.height * map.size.width);
  const int64_t nodes = coco::MaskTree::node_count(pixels);
  const coco::MaskTree tree{scratch<uint32_t>(context, nodes), pixels};
  std::fill_n(tree.nodes, nodes, 0);
  for (int64_t mask = 0; mask < map.masks.count; ++mask) {
    const coco::MaskRuns runs = map.masks[mask];
    const auto number = static_cast<uint32_t>(mask + 1);
    for (int64_t run = 0; run < runs.count; ++run) {
      tree.cover(runs.begin(run), runs.end(run), [number](uint32_t* node) { *node = number; });
    }
  }
  const coco::PaintFromTree shared{tree, map};
  parallel_for(context, shared.tasks(), parts_for(context, shared.tasks(), 32 * shared.kRows),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 const coco::PaintFromTree local = shared;  // No store can alias a local copy.
                 for (int64_t task = begin; task < end; ++task) local(task);
               });
}

}  // namespace rle::cpu
