#pragma once

#include "core/coco/columns.h"
#include "core/runs/entries.h"

namespace rle::coco {

// Masks to paint into a map of labels, later ones on top.
struct LabelMap {
  MaskList masks;
  Size size;
  Column ids;    // The id of the background, and then the id of each mask. Each has up to 8 bytes.
  char* labels;  // Row-major, with the dtype of `ids`.
};

}  // namespace rle::coco
