#include "cpu/maps.h"

#include <algorithm>

#include "cpu/parallel.h"

namespace rle::cpu {
namespace {

// The map is passed by value, so that its own stores cannot alias it.
template <class Map>
void run_range(const Map map, int64_t begin, int64_t end) {
  for (int64_t index = begin; index < end; ++index) map(index);
}

// With constant dtypes, the compiler drops the map's tests of them.
template <Dtype kValues>
[[gnu::flatten]] void keep_entries_of(maps::KeepEntries map, int64_t begin, int64_t end) {
  map.steps.dtype = map.kept_steps.dtype = Dtype::kInt32;
  map.values.dtype = map.kept_values.dtype = kValues;
  run_range<maps::KeepEntries>(map, begin, end);
}

void run_range(const maps::KeepEntries& map, int64_t begin, int64_t end) {
  const int width = map.steps.dtype == Dtype::kInt32 ? width_of(map.values.dtype) : 0;
  if (width == 8) {
    keep_entries_of<Dtype::kUInt64>(map, begin, end);
  } else if (width == 4) {
    keep_entries_of<Dtype::kUInt32>(map, begin, end);
  } else {
    run_range<maps::KeepEntries>(map, begin, end);
  }
}

}  // namespace

void CpuMapKernels::run(Context& context, int64_t count, const maps::Any& map) const {
  const auto run_all = [&](const auto& shared) {
    int64_t bytes = 32;
    if constexpr (requires { shared.bytes_per_task(); }) bytes = shared.bytes_per_task();
    parallel_for(context, count, parts_for(context, count, bytes),
                 [&](int /*part*/, int64_t begin, int64_t end) { run_range(shared, begin, end); });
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
