// Kaggle's text for a mask: the start and the length of each run. Starts count from 1.
// A `relative` start instead counts from the end of the run before, and the first from pixel 0.
#pragma once

#include <string>
#include <string_view>

#include "core/coco/edge_list.h"

namespace rle::coco {

// Adds a mask to the list. The pairs may come in any order, with any whitespace between the
// numbers. The text "-1" is an empty mask. Refuses what is malformed, naming the cause.
void read_pairs(std::string_view text, int64_t pixels, EdgeList& edges, bool relative = false);

std::string write_pairs(MaskRuns runs, bool relative = false);

}  // namespace rle::coco
