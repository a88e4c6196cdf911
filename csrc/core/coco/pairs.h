// Kaggle's text for a mask: the start and the length of each run. Starts count from 1.
#pragma once

#include <string>
#include <string_view>

#include "core/coco/edge_list.h"

namespace rle::coco {

// Adds a mask to the list. The pairs may come in any order, with any
// whitespace between the numbers. Refuses what is malformed, naming the cause.
void read_pairs(std::string_view text, int64_t pixels, EdgeList& edges);

std::string write_pairs(MaskRuns runs);

}  // namespace rle::coco
