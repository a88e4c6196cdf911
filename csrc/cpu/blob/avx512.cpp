#include "cpu/simd/avx512.h"

#include "cpu/blob/with_avx2.h"

namespace rle::cpu {

const BlobTileKernels& avx512_blob_kernels() {
  static constexpr BlobTileKernelsFor<BlobWithAvx2<Avx512>> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
