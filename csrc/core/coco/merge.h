#pragma once

#include "core/coco/edge_list.h"
#include "core/coco/generators.h"

namespace rle::coco {

// Adds the combination of two masks in host memory to `edges`. `pixels` must be at least 1.
void combine_masks(MaskRuns a, MaskRuns b, Logic logic, int64_t pixels, EdgeList& edges);

// Adds the union or the intersection of one or more masks in host memory to `merged`.
void merge(const MaskList& masks, bool intersect, EdgeList& merged);

}  // namespace rle::coco
