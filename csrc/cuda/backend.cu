#include "core/backend.h"
#include "cuda/blob/kernels.h"
#include "cuda/coco/kernels.h"
#include "cuda/maps.h"
#include "cuda/platform.h"
#include "cuda/runs/kernels.h"
#include "cuda/segments/kernels.h"
#include "cuda/topk/kernels.h"

namespace rle::cuda {
namespace {

[[gnu::constructor]] void install() {
  static const CudaRunKernels runs;
  static const CudaBlobKernels blobs;
  static const CudaTopkKernels topk;
  static const CudaCocoKernels coco_masks;
  static const CudaSegmentKernels segments;
  static const CudaMapKernels maps;
  static const Backend kernels{runs, blobs, topk, coco_masks, segments, maps, /*waits=*/true};
  install_backend(kDeviceKind, kernels);
}

}  // namespace
}  // namespace rle::cuda
