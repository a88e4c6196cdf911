#include "core/backend.h"
#include "cuda/blob/kernels.h"
#include "cuda/coco/kernels.h"
#include "cuda/platform.h"
#include "cuda/runs/kernels.h"
#include "cuda/topk/kernels.h"

namespace rle::cuda {
namespace {

[[gnu::constructor]] void install() {
  static const CudaRunKernels runs;
  static const CudaBlobKernels blobs;
  static const CudaLargestKernels largest;
  static const CudaCocoKernels masks;
  static const Backend kernels{runs, blobs, largest, masks};
  install_backend(kDeviceKind, kernels);
}

}  // namespace
}  // namespace rle::cuda
