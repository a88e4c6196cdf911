#pragma once

#include "core/coco/kernels.h"

namespace rle::cuda {

class CudaCocoKernels final : public coco::Kernels {
 public:
  // encode.cu
  void encode(Context&, const coco::Pixels&, const coco::Foreground&, int64_t* offsets,
              const coco::AllocateEdges&) const override;
  // decode.cu
  void decode(Context&, const coco::MaskList&, int64_t height, int64_t width,
              uint8_t* pixels) const override;
  // geometry.cu
  void measure(Context&, const coco::MaskList&, const int64_t* heights,
               coco::Extent* extents) const override;
  void iou(Context&, const coco::MeasuredMasks& a, const coco::MeasuredMasks& b,
           const uint8_t* crowds, double* ious) const override;
  void suppress(Context&, const coco::RankedMasks&, double threshold, uint8_t* kept) const override;
};

}  // namespace rle::cuda
