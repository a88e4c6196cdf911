// Traces a mask along its pixel borders, into rings that pycocotools draws back to that mask.
//
// Rings are joined by union, so a hole cannot be a ring of its own. It hangs on the outline around
// it by a vertical cut without width, which the even-odd rule does not see.
#pragma once

#include <vector>

#include "core/coco/columns.h"

namespace rle::coco {

// One ring for each part whose pixels share sides.
struct Outlines {
  std::vector<uint32_t> numbers;  // x and y in turn.
  std::vector<int64_t> ends;      // Where each ring ends in `numbers`.
  std::vector<int64_t> cut_ends;  // The points at which a cut to a hole begins or ends.
};

Outlines trace_outlines(MaskRuns runs, Size size);

}  // namespace rle::coco
