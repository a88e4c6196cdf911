#include "cpu/simd/tile_kernels.h"

#include "cpu/simd/instruction_set.h"

namespace rle::cpu {

const TileKernels& tile_kernels() {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return avx512_tile_kernels();
  if (instruction_set() == InstructionSet::kAvx2) return avx2_tile_kernels();
#endif
  return portable_tile_kernels();
}

}  // namespace rle::cpu
