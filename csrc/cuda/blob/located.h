// What `locate` finds for the blobs of one dtype.
#pragma once

#include "cuda/blob/codes.h"
#include "cuda/pipeline/scan.h"

namespace rle::cuda {

// Where the marks of the blobs with a bitmask or flags lie.
struct BitIndex {
  WarpTiling tiling;
  const blob::Payload* payloads;
  RunningMarks* running;  // The running marks, which start anew with each item.

  RLE_DEVICE RunningMarks before(int index, const Tile& tile) const {
    return tile.begin > 0 ? running[index - 1] : RunningMarks{0, -1};
  }
};

struct Located {
  BitIndex bits;
  CodeIndex codes;
};

}  // namespace rle::cuda
