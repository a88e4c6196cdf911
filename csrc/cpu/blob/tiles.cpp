#include "cpu/blob/tiles_for.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/simd/portable.h"

namespace rle::cpu {
namespace {

struct BlobPortable : Portable {
  template <bool kBools>
  RLE_SIMD uint64_t sum_page(const char* page, int bytes) {
    return blob::sum_words<kBools>(page, 0, bytes);
  }

  template <class Lanes, class T>
  RLE_SIMD Lanes ranked(const T* values, uint64_t bits) {
    constexpr int kLanes = sizeof(Lanes) / sizeof(T);
    Lanes lanes;
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = values[kRankTable<uint8_t, kLanes>.rows[bits][lane]];
    }
    return lanes;
  }
};

}  // namespace

const BlobTileKernels& portable_blob_kernels() {
  static constexpr BlobTileKernelsFor<BlobPortable> kKernels;
  return kKernels;
}

const BlobTileKernels& blob_tile_kernels() {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return avx512_blob_kernels();
  if (instruction_set() == InstructionSet::kAvx2) return avx2_blob_kernels();
#endif
  return portable_blob_kernels();
}

}  // namespace rle::cpu
