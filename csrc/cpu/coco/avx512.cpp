#include "cpu/simd/avx512.h"

#include "cpu/coco/pixel_kernels_for.h"

namespace rle::cpu {

const PixelKernels& avx512_pixel_kernels() {
  static constexpr PixelKernelsFor<Avx512> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
