// How masks are painted into a map of labels.
#include <algorithm>
#include <array>

#include "core/coco/mask_tree.h"
#include "cpu/coco/kernels.h"
#include "cpu/parallel.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

// True if the masks overlap so much that a MaskTree is faster than painting one over another.
bool is_worth_a_tree(const coco::LabelMap& map) {
  // A node of the tree takes about as long as filling kPixelsPerNode pixels, and each edge costs
  // about kNodesPerEdge nodes.
  constexpr int64_t kPixelsPerNode = 32;
  constexpr int64_t kNodesPerEdge = 8;
  const int64_t nodes = map.size.height * map.size.width + kNodesPerEdge * map.masks.edge_count;
  const auto outweighs_nodes = [&](const auto& pixels_of) {
    int64_t painted = 0;
    for (int64_t mask = 0; mask < map.masks.count; ++mask) painted += pixels_of(map.masks[mask]);
    return painted / kPixelsPerNode > nodes;
  };
  // A bound from each mask's first and last edge usually spares reading all the others.
  return outweighs_nodes([](coco::MaskRuns runs) {
           return runs.count > 0 ? runs.end(runs.count - 1) - runs.begin(0) : 0;
         }) &&
         outweighs_nodes([](coco::MaskRuns runs) { return coco::area_of(runs); });
}

// Runs lie along columns, so a strip is painted column-major, and transposed while in the cache.
template <class T>
void paint_strip(const coco::LabelMap& map, coco::Range columns, T* canvas) {
  const coco::Range pixels{columns.begin * map.size.height, columns.end * map.size.height};
  const int64_t count = pixels.end - pixels.begin;
  std::fill_n(canvas, count, map.ids.at<T>(0));
  for (int64_t mask = 0; mask < map.masks.count; ++mask) {
    const coco::MaskRuns runs = map.masks[mask].from(pixels.begin);
    const T id = map.ids.at<T>(mask + 1);
    for (int64_t run = 0; run < runs.count && runs.begin(run) < pixels.end; ++run) {
      const coco::Range part =
          coco::Range{runs.begin(run), runs.end(run)}.within(pixels).shifted(-pixels.begin);
      if (!part.empty()) std::fill(canvas + part.begin, canvas + part.end, id);
    }
  }
  const Layout layout = collapse(std::array{columns.end - columns.begin, map.size.height},
                                 std::array{int64_t{1}, map.size.width});
  spread({map.labels + columns.begin * sizeof(T), &layout, 0}, sizeof(T), 0, count,
         reinterpret_cast<const char*>(canvas));
}

template <class T>
void paint_strips(Context& context, const coco::LabelMap& map) {
  // Narrow strips stay in the cache and share out evenly, but each one searches every mask.
  constexpr int64_t kPixelsPerSearch = 32;
  constexpr int64_t kStripBytes = 256 << 10;
  constexpr int64_t kBlockColumns = 16;  // Fewer columns cannot be transposed in vectors.
  const auto [height, width] = map.size;
  const int64_t bytes = height * width * int64_t{sizeof(T)};
  const int64_t blocks = ceil_div(width, kBlockColumns);
  const int parts = parts_for(context, blocks, (2 * bytes + 16 * map.masks.edge_count) / blocks);
  const int64_t wanted = max_of<int64_t>(ceil_div(bytes, kStripBytes), parts > 1 ? 2 * parts : 1);
  const int64_t most =
      max_of<int64_t>(height * width / kPixelsPerSearch / (map.masks.count + 1), parts);
  const int64_t columns = min_of(ceil_div(blocks, min_of(wanted, most)) * kBlockColumns, width);
  const int64_t strips = ceil_div(width, columns);
  const int64_t canvas = ceil_div(columns * height, 64) * 64;
  T* canvases = scratch<T>(context, parts * canvas);
  parallel_for(context, strips, parts, [&](int part, int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) {
      paint_strip(map, {strip * columns, min_of((strip + 1) * columns, width)},
                  canvases + part * canvas);
    }
  });
}

void paint_through_tree(Context& context, const coco::LabelMap& map) {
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
  const coco::ColumnTasks<coco::PaintFromTree> shared{{tree, map}};
  parallel_for(context, shared.count(),
               parts_for(context, shared.count(), 32 * coco::PaintFromTree::kRows),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 const auto local = shared;  // No store can alias a local copy.
                 for (int64_t task = begin; task < end; ++task) local(task);
               });
}

}  // namespace

void CpuCocoKernels::paint(Context& context, const coco::LabelMap& map) const {
  if (is_worth_a_tree(map)) return paint_through_tree(context, map);
  with_width(width_of(map.ids.dtype), [&]<class T>() {
    if constexpr (sizeof(T) <= 8) paint_strips<T>(context, map);
  });
}

}  // namespace rle::cpu
