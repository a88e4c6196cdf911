#include "cpu/simd/avx2.h"

#include "cpu/simd/tile_kernels_for.h"

namespace rle::cpu {

const TileKernels& avx2_tile_kernels() {
  static constexpr TileKernelsFor<Avx2> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
