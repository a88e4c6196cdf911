// How masks are painted into a map of labels.
#include <algorithm>
#include <array>
#include <cstring>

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
  const coco::MaskList& masks = map.masks;
  int64_t painted = 0;
  for (int64_t mask = 0; masks.count > kPixelsPerNode && mask < masks.count; ++mask) {
    painted += coco::area_of(masks[mask]);
  }
  return painted / kPixelsPerNode >
         map.size.height * map.size.width + kNodesPerEdge * masks.edge_count;
}

// A fill writes whole blocks of this size, and so needs room for one past its end.
constexpr int64_t kFillBytes = 32;

// Most runs are short and their lengths vary, so a branch on the length would be mispredicted. The
// last block of a run is therefore written whole, and what followed the run is then put back.
template <class T>
void fill_run(T* begin, T* end, T id) {
  constexpr int64_t kBlock = kFillBytes / sizeof(T);
  T after[kBlock];
  std::memcpy(after, end, kFillBytes);
  for (; begin < end; begin += kBlock) {
    for (int64_t index = 0; index < kBlock; ++index) begin[index] = id;
  }
  std::memcpy(end, after, kFillBytes);
}

// Runs lie along columns, so a strip is painted column-major, and transposed while in the cache.
template <class T>
void paint_strip(const coco::LabelMap& map, coco::Range columns, T* canvas) {
  const coco::Range pixels{columns.begin * map.size.height, columns.end * map.size.height};
  const int64_t count = pixels.end - pixels.begin;
  std::fill_n(canvas, count + kFillBytes / sizeof(T), map.ids.at<T>(0));
  for (int64_t mask = 0; mask < map.masks.count; ++mask) {
    const coco::MaskRuns runs = map.masks[mask].from(pixels.begin);
    const T id = map.ids.at<T>(mask + 1);
    for (int64_t run = 0; run < runs.count && runs.begin(run) < pixels.end; ++run) {
      const coco::Range part =
          coco::Range{runs.begin(run), runs.end(run)}.within(pixels).shifted(-pixels.begin);
      if (!part.empty()) fill_run(canvas + part.begin, canvas + part.end, id);
    }
  }
  const Layout layout = collapse(std::array{columns.end - columns.begin, map.size.height},
                                 std::array{int64_t{1}, map.size.width});
  spread({map.labels + columns.begin * sizeof(T), &layout, 0}, sizeof(T), 0, count,
         reinterpret_cast<const char*>(canvas));
}

template <class T>
void paint_strips(Context& context, const coco::LabelMap& map) {
  // Narrow strips stay in the cache, but each one visits every mask.
  constexpr int64_t kPixelsPerVisit = 32;
  constexpr int64_t kStripBytes = 16 << 10;
  const auto [height, width] = map.size;
  const int64_t wanted =
      max_of<int64_t>(kPixelsPerVisit * map.masks.count, kStripBytes / sizeof(T));
  const int64_t columns = min_of(ceil_div(wanted, 32 * height) * 32, width);
  const int64_t strips = ceil_div(width, columns);
  const int64_t bytes = 2 * height * width * int64_t{sizeof(T)} + 32 * map.masks.edge_count;
  const int parts = parts_for(context, strips, bytes / strips);
  const int64_t canvas = ceil_div(columns * height + kFillBytes, 64) * 64;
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
  const coco::PaintFromTree shared{tree, map};
  parallel_for(context, shared.tasks(), parts_for(context, shared.tasks(), 32 * shared.kRows),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 const coco::PaintFromTree local = shared;  // No store can alias a local copy.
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
