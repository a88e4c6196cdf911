#pragma once

#include "core/maps.h"

namespace rle::cuda {

class CudaMapKernels final : public MapKernels {
 public:
  void run(Context&, int64_t count, const maps::Any& map) const override;
  void fill(Context&, void* device, uint8_t byte, int64_t bytes) const override;
  void fetch(Context&, void* host, const void* device, int64_t bytes) const override;
};

}  // namespace rle::cuda
