#pragma once

#include "core/backend.h"
#include "cpu/run_kernels.h"

namespace rle::cpu {

inline const Backend& backend() {
  static const CpuRunKernels runs;
  static const Backend kernels{runs};
  return kernels;
}

}  // namespace rle::cpu
