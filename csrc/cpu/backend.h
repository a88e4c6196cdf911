#pragma once

#include "core/backend.h"
#include "cpu/blob/kernels.h"
#include "cpu/coco/kernels.h"
#include "cpu/runs/kernels.h"
#include "cpu/topk/kernels.h"

namespace rle::cpu {

inline const Backend& backend() {
  static const CpuRunKernels runs;
  static const CpuBlobKernels blobs;
  static const CpuLargestKernels largest;
  static const CpuCocoKernels masks;
  static const Backend kernels{runs, blobs, largest, masks};
  return kernels;
}

}  // namespace rle::cpu
