#include "cpu/simd/avx2.h"

#include "cpu/blob/with_avx2.h"

namespace rle::cpu {

const BlobTileKernels& avx2_blob_kernels() {
  static constexpr BlobTileKernelsFor<BlobWithAvx2<Avx2>> kKernels;
  return kKernels;
}

}  // namespace rle::cpu
