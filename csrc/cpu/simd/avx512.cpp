#include "cpu/simd/avx512.h"

#include "cpu/simd/tile_kernels_for.h"

namespace rle::cpu {

const TileKernels& avx512_tile_kernels() {
  static constexpr TileKernelsFor<Avx512> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
