#pragma once

#include "core/backend.h"
#include "cpu/blob/kernels.h"
#include "cpu/run_kernels.h"

namespace rle::cpu {

inline const Backend& backend() {
  static const CpuRunKernels runs;
  static const CpuBlobKernels blobs;
  static const Backend kernels{runs, blobs};
  return kernels;
}

}  // namespace rle::cpu
