// Areas, boxes, IoU and non-maximum suppression.
#include <atomic>

#include "cpu/coco/kernels.h"
#include "cpu/coco/survivors.h"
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
  const int64_t edges = 1 + masks.edge_count / max_of<int64_t>(masks.count, 1);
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
    const coco::Comparison local = task;  // No store can alias a local copy.
    while (result < end) {
      const int64_t row = local.row_of(result);
      const coco::Extent extent = local.a.extents[row];
      const coco::MaskRuns runs = local.a.runs[row];
      const int64_t stop = local.paired ? result + 1 : min_of((row + 1) * local.b.runs.count, end);
      for (int64_t column = local.column_of(result, row); result < stop; ++result, ++column) {
        const bool meets = extent.meets(local.b.extents[column]);
        local.store(result, row, column, meets ? coco::overlap_of(runs, local.b.runs[column]) : 0);
      }
    }
  });
}

void CpuCocoKernels::suppress(Context& context, const coco::RankedMasks& ranked, double threshold,
                              uint8_t* kept) const {
  const auto suppresses = [&](int64_t survivor, int64_t rank) {
    if (!ranked.may_suppress(rank, survivor, threshold)) return false;
    const int64_t overlap = coco::overlap_of(ranked.runs(rank), ranked.runs(survivor));
    return ranked.ratio(overlap, ranked.extent(rank), ranked.extent(survivor)) > threshold;
  };
  Survivors survivors(ranked, threshold < 0);

  // In each round, all threads compare the round's masks with the survivors of earlier rounds. One
  // thread then compares the remaining masks with each other.
  const int64_t round = int64_t{8} * context.threads();
  // The visits of the last round predict how long the next will take.
  std::atomic<int64_t> visits = 0;
  for (int64_t first = 0; first < ranked.count(); first += round) {
    const int64_t size = min_of(round, ranked.count() - first);
    const int parts = parts_for_walks(context, visits.exchange(0), ranked.masks.runs);
    for_each_index(context, size, parts, [&](int64_t index) {
      int64_t rank_visits = 0;
      kept[first + index] = !survivors.any_near(first + index, [&](int64_t survivor) {
        ++rank_visits;
        return suppresses(survivor, first + index);
      });
      visits += rank_visits;
    });
    for (int64_t rank = first; rank < first + size; ++rank) {
      for (int64_t other = first; other < rank && kept[rank] != 0; ++other) {
        if (kept[other] != 0 && suppresses(other, rank)) kept[rank] = 0;
      }
      if (kept[rank] != 0) survivors.add(rank);
    }
  }
}

}  // namespace rle::cpu
