// Areas, boxes, IoU and non-maximum suppression.
#include <algorithm>
#include <vector>

#include "cpu/coco/kernels.h"
#include "cpu/parallel.h"

namespace rle::cpu {
namespace {

// Runs body(index) for each index, on threads.
template <class Body>
void for_each_index(const Context& context, int64_t count, int parts, const Body& body) {
  parallel_for(context, count, parts, [&](int /*part*/, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

// How many threads are worth using to read an average mask of the list `walks` times.
int parts_for_walks(const Context& context, int64_t walks, const coco::MaskList& masks) {
  const int64_t edges = 1 + masks.edge_count / greater<int64_t>(masks.count, 1);
  return parts_for(context, walks, edges * 16);  // An edge takes as long as that many bytes.
}

// Each step of a walk depends on the one before, so two halves are interleaved to hide the latency.
int64_t overlap_of(coco::MaskRuns a, coco::MaskRuns b) {
  coco::OverlapWalk front(a.slice(0, a.count / 2), b);
  coco::OverlapWalk back(a.slice(a.count / 2, a.count), b);
  while (!front.done() && !back.done()) {
    front.step();
    back.step();
  }
  return int64_t{front.finish()} + back.finish();
}

}  // namespace

void CpuCocoKernels::measure(Context& context, const coco::MaskList& masks, const int64_t* heights,
                             coco::Extent* extents) const {
  const int parts = parts_for_walks(context, masks.count, masks);
  for_each_index(context, masks.count, parts, [&](int64_t mask) {
    extents[mask] = coco::extent_of(masks[mask], heights[mask], 0, 1).finished();
  });
}

void CpuCocoKernels::iou(Context& context, const coco::MeasuredMasks& a,
                         const coco::MeasuredMasks& b, const uint8_t* crowds, double* ious) const {
  // Rows are cut into pieces, so that one mask against many uses every thread too.
  const int64_t columns = b.runs.count;
  const int parts = parts_for_walks(context, a.runs.count * columns, b.runs);
  const int pieces = a.runs.count >= int64_t{4} * parts ? 1 : 4 * parts;
  for_each_index(context, a.runs.count * pieces, parts, [&](int64_t index) {
    const int64_t row = index / pieces;
    const auto piece = static_cast<int>(index % pieces);
    const coco::Extent extent = a.extents[row];
    const coco::MaskRuns runs = a.runs[row];
    const int64_t end = share_begin(columns, pieces, piece + 1);
    for (int64_t column = share_begin(columns, pieces, piece); column < end; ++column) {
      const coco::Extent& other = b.extents[column];
      const int64_t overlap = extent.meets(other) ? overlap_of(runs, b.runs[column]) : 0;
      const bool crowd = crowds != nullptr && crowds[column] != 0;
      ious[row * columns + column] = coco::iou_of(overlap, extent, other, crowd);
    }
  });
}

void CpuCocoKernels::suppress(Context& context, const coco::RankedMasks& ranked, double threshold,
                              uint8_t* kept) const {
  std::vector<int64_t> survivors;
  const auto survives = [&](int64_t rank, int64_t first_survivor) {
    const coco::Extent& extent = ranked.extent(rank);
    return std::none_of(survivors.begin() + first_survivor, survivors.end(), [&](int64_t survivor) {
      const coco::Extent& other = ranked.extent(survivor);
      if (!coco::may_exceed(extent, other, threshold)) return false;
      const int64_t overlap = overlap_of(ranked.runs(rank), ranked.runs(survivor));
      return coco::iou_of(overlap, extent, other, false) > threshold;
    });
  };

  // In each round, all threads compare its masks with the survivors of earlier rounds. One thread
  // then compares those that are left with each other.
  const int64_t round = int64_t{8} * context.threads();
  for (int64_t first = 0; first < ranked.count(); first += round) {
    const int64_t size = lesser(round, ranked.count() - first);
    const int64_t earlier = std::ssize(survivors);
    const int parts = parts_for_walks(context, size * earlier, ranked.masks.runs);
    for_each_index(context, size, parts,
                   [&](int64_t index) { kept[first + index] = survives(first + index, 0); });
    for (int64_t rank = first; rank < first + size; ++rank) {
      kept[rank] = kept[rank] != 0 && survives(rank, earlier);
      if (kept[rank] != 0) survivors.push_back(rank);
    }
  }
}

}  // namespace rle::cpu
