#include "cuda/launch.h"
#include "cuda/maps.h"

namespace rle::cuda {

void CudaMapKernels::run(Context& context, int64_t count, const maps::Any& map) const {
  std::visit([&](const auto& kernel) { for_each_index(context, count, kernel); }, map);
}

void CudaMapKernels::fill(Context& context, void* device, uint8_t byte, int64_t bytes) const {
  if (bytes > 0) fill_bytes(context, device, byte, bytes);
}

void CudaMapKernels::fetch(Context& context, void* host, const void* device, int64_t bytes) const {
  wait_and_copy_to_host(context, host, device, bytes);
}

}  // namespace rle::cuda
