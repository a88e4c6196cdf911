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
  return parts_for(context, walks, edges * coco::kBytesPerEdge);
}

}  // namespace

void CpuCocoKernels::count_pixels(Context& context, const coco::MaskList& masks,
                                  int64_t* areas) const {
  for_each_index(context, masks.count, parts_for(context, masks.edge_count, sizeof(uint32_t)),
                 [&](int64_t mask) { areas[mask] = coco::area_of(masks[mask]); });
}

void CpuCocoKernels::measure(Context& context, const coco::MaskList& masks,
                             const coco::Heights& heights, coco::Extent* extents) const {
  const int parts = parts_for_walks(context, masks.count, masks);
  for_each_index(context, masks.count, parts, [&](int64_t mask) {
    extents[mask] = coco::extent_of(masks[mask], heights[mask]);
  });
}

void CpuCocoKernels::compare(Context& context, const coco::Comparison& task) const {
  const int parts = parts_for_walks(context, task.results, task.b.runs);
  parallel_for(context, task.results, parts, [&](int /*part*/, int64_t result, int64_t end) {
    const coco::Comparison own = task;  // A copy, which its own stores cannot alias.
    while (result < end) {
      const int64_t row = own.row_of(result);
      const coco::Extent extent = own.a.extents[row];
      const coco::MaskRuns runs = own.a.runs[row];
      const int64_t stop = own.paired ? result + 1 : lesser((row + 1) * own.b.runs.count, end);
      for (int64_t column = own.column_of(result, row); result < stop; ++result, ++column) {
        const bool meets = extent.meets(own.b.extents[column]);
        own.store(result, row, column, meets ? coco::overlap_of(runs, own.b.runs[column]) : 0);
      }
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
      if (!ranked.may_suppress(rank, survivor, threshold)) return false;
      const int64_t overlap = coco::overlap_of(ranked.runs(rank), ranked.runs(survivor));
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
