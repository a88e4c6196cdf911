// Makes the rings of a traced mask fewer and shorter.
#pragma once

#include "core/coco/outlines.h"

namespace rle::coco {

// Drops points by the method of Douglas and Peucker, so that no ring moves by more than `tolerance`
// pixels. The cuts to holes stay as they are, and each ring keeps at least three points.
Outlines simplify_rings(const Outlines& outlines, double tolerance);

// Links each ring to the next by a line that is walked there and back. The even-odd rule does not
// see such a line, so the one ring that results has the same pixels.
Outlines join_rings(const Outlines& outlines);

}  // namespace rle::coco
