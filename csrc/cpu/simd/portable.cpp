#include "cpu/simd/portable.h"

#include "cpu/simd/tile_kernels_for.h"

namespace rle::cpu {

const TileKernels& portable_tile_kernels() {
  static constexpr TileKernelsFor<Portable> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
