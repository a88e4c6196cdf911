#pragma once

#include <cstdint>
#include <vector>

#include "core/coco/edges.h"

namespace rle::coco {

// The edges of the union or the intersection of one or more masks in host memory.
std::vector<uint32_t> merge(const MaskList& masks, bool intersect);

}  // namespace rle::coco
