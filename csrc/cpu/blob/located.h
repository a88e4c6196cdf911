#pragma once

#include "core/runs/kernels.h"

namespace rle::cpu {

// What `locate` finds for each blob.
struct Located {
  EntryIndex index;             // With codes.
  const int64_t* marks_before;  // With a bitmask: for each tile, and for the end.
};

}  // namespace rle::cpu
