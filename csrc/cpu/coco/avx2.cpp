#include "cpu/simd/avx2.h"

#include "cpu/coco/pixel_kernels_for.h"

namespace rle::cpu {

const PixelKernels& avx2_pixel_kernels() {
  static constexpr PixelKernelsFor<Avx2> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
