#pragma once

#include "core/backend.h"
#include "cpu/blob/kernels.h"
#include "cpu/coco/kernels.h"
#include "cpu/maps.h"
#include "cpu/runs/kernels.h"
#include "cpu/segments/kernels.h"
#include "cpu/topk/kernels.h"

namespace rle::cpu {

inline const Backend& backend() {
  static const CpuRunKernels runs;
  static const CpuBlobKernels blobs;
  static const CpuTopkKernels topk;
  static const CpuCocoKernels coco_masks;
  static const CpuSegmentKernels segments;
  static const CpuMapKernels maps;
  static const Backend kernels{runs, blobs, topk, coco_masks, segments, maps};
  return kernels;
}

}  // namespace rle::cpu
