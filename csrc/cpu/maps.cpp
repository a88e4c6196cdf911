#include "cpu/maps.h"

#include <algorithm>

#include "cpu/parallel.h"

namespace rle::cpu {

void CpuMapKernels::run(Context& context, int64_t count, const maps::Any& map) const {
  const auto run_all = [&](const auto& shared) {
    int64_t bytes = 32;
    if constexpr (requires { shared.bytes_per_task(); }) bytes = shared.bytes_per_task();
    parallel_for(context, count, parts_for(context, count, bytes),
                 [&](int /*part*/, int64_t begin, int64_t end) {
                   const auto local = shared;  // The map's stores cannot alias a local copy.
                   for (int64_t index = begin; index < end; ++index) local(index);
                 });
  };
  std::visit(run_all, map);
}

void CpuMapKernels::fill(Context& /*context*/, void* device, uint8_t byte, int64_t bytes) const {
  std::fill_n(static_cast<uint8_t*>(device), bytes, byte);
}

void CpuMapKernels::fetch(Context& /*context*/, void* host, const void* device,
                          int64_t bytes) const {
  std::copy_n(static_cast<const char*>(device), bytes, static_cast<char*>(host));
}

}  // namespace rle::cpu
