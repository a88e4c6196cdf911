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

// A painter for coco::ColumnTasks, which paints all masks in order.
struct PaintInOrder {
  static constexpr int64_t kRows = 64;

  coco::LabelMap map;

  template <class T>
  RLE_HOST_DEVICE void paint(T* column, int64_t x, coco::Range rows) const {
    const auto fill = [&](T id, coco::Range part) {
      for (int64_t y = part.begin; y < part.end; ++y) column[y * map.size.width] = id;
    };
    fill(map.ids.at<T>(0), rows);
    RLE_ROLLED
    for (int64_t mask = 0; mask < map.masks.count; ++mask) {
      coco::for_each_piece(map.masks[mask], map.size, {x, x + 1},
                           [&](coco::Range /*columns*/, coco::Range down) {
                             fill(map.ids.at<T>(mask + 1), down.within(rows));
                           });
    }
  }
};

}  // namespace

void CudaCocoKernels::paint(Context& context, const coco::LabelMap& map) const {
  // With PaintInOrder, each thread searches every mask, and walks all the runs in its column.
  if (map.masks.count == 0 || (map.masks.count <= 32 && map.size.height <= 4096)) {
    const coco::ColumnTasks<PaintInOrder> tasks{{map}};
    for_each_index(context, tasks.count(), tasks);
    return;
  }
  const auto pixels = static_cast<uint32_t>(map.size.height * map.size.width);
  const int64_t nodes = coco::MaskTree::node_count(pixels);
  const coco::MaskTree tree{scratch<uint32_t>(context, nodes), pixels};
  fill_bytes(context, tree.nodes, 0, nodes * int64_t{sizeof(uint32_t)});
  for_each_index(context, map.masks.edge_count / 2, CoverRunsKernel{map.masks, tree});
  const coco::ColumnTasks<coco::PaintFromTree> tasks{{tree, map}};
  for_each_index(context, tasks.count(), tasks);
}

}  // namespace rle::cuda
