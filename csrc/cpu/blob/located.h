#pragma once

#include "core/runs/kernels.h"

namespace rle::cpu {

// What `locate` finds for each blob.
struct Located {
  EntryIndex index;  // Set if the blob has codes.
  // Set if the blob has a bitmask: the marks before each tile, and then their total.
  const int64_t* marks_before;
};

}  // namespace rle::cpu
