#pragma once

#include "core/coco/edge_list.h"

namespace rle::coco {

// Adds the union or the intersection of one or more masks in host memory to `merged`.
void merge(const MaskList& masks, bool intersect, EdgeList& merged);

}  // namespace rle::coco
