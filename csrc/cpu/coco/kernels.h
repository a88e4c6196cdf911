#pragma once

#include "core/coco/kernels.h"

namespace rle::cpu {

class CpuCocoKernels final : public coco::Kernels {
 public:
  // encode.cpp
  bool encode(Context&, const coco::Pixels&, const coco::Foreground&, int64_t* offsets,
              const coco::AllocateEdges&) const override;
  // decode.cpp
  void decode(Context&, const coco::MaskList&, int64_t height, int64_t width,
              uint8_t* pixels) const override;
  // geometry.cpp
  void count_pixels(Context&, const coco::MaskList&, int64_t* areas) const override;
  void measure(Context&, const coco::MaskList&, const coco::Heights&,
               coco::Extent* extents) const override;
  void compare(Context&, const coco::Comparison&) const override;
  void suppress(Context&, const coco::RankedMasks&, double threshold, uint8_t* kept) const override;
  // generate.cpp
  void generate(Context&, const coco::Generation&, int64_t* offsets,
                const coco::AllocateEdges&) const override;
  // paint.cpp
  void paint(Context&, const coco::LabelMap&) const override;
};

}  // namespace rle::cpu
