#include "cpu/coco/pixel_kernels.h"

#include "cpu/coco/pixel_kernels_for.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/simd/portable.h"

namespace rle::cpu {

const PixelKernels& portable_pixel_kernels() {
  static constexpr PixelKernelsFor<Portable> kKernels;
  return kKernels;
}

const PixelKernels& pixel_kernels() {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return avx512_pixel_kernels();
  if (instruction_set() == InstructionSet::kAvx2) return avx2_pixel_kernels();
#endif
  return portable_pixel_kernels();
}

}  // namespace rle::cpu
