#include "core/coco/merge.h"

#include <cstddef>

namespace rle::coco {
namespace {

using Edges = std::vector<uint32_t>;

// A pixel is in a mask if an odd number of its edges have been passed. An edge is written whenever
// that changes for the result.
Edges merge_pair(const Edges& a, const Edges& b, bool intersect) {
  const size_t needed = intersect ? 2 : 1;
  Edges merged(a.size() + b.size());
  size_t size = 0;
  size_t in_a = 0;
  size_t in_b = 0;
  while (in_a < a.size() && in_b < b.size()) {
    const uint32_t edge = lesser(a[in_a], b[in_b]);
    in_a += static_cast<size_t>(a[in_a] == edge);
    in_b += static_cast<size_t>(b[in_b] == edge);
    merged[size] = edge;
    size += static_cast<size_t>(in_a % 2 + in_b % 2 >= needed) ^ size % 2;
  }
  merged.resize(size);
  if (!intersect) {
    merged.insert(merged.end(), a.begin() + static_cast<int64_t>(in_a), a.end());
    merged.insert(merged.end(), b.begin() + static_cast<int64_t>(in_b), b.end());
  }
  return merged;
}

// Divide and conquer, so that each edge is read log(masks) times.
Edges merge_range(const MaskList& masks, int64_t first, int64_t last, bool intersect) {
  if (last - first == 1) {
    const MaskRuns runs = masks[first];
    return {runs.edges, runs.edges + 2 * runs.count};
  }
  const int64_t middle = first + (last - first) / 2;
  Edges front = merge_range(masks, first, middle, intersect);
  if (intersect && front.empty()) return front;
  return merge_pair(front, merge_range(masks, middle, last, intersect), intersect);
}

}  // namespace

std::vector<uint32_t> merge(const MaskList& masks, bool intersect) {
  return merge_range(masks, 0, masks.count, intersect);
}

}  // namespace rle::coco
