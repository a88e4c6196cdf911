// The operator that tells from a sample whether a saved tensor is worth compressing.
#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "ops/call.h"

namespace rle::ops {
namespace {

// The small sample tells dense tensors from sparse ones. The large one also rules out those with a
// tenth of zeros, as after dropout.
constexpr int64_t kFewPairs = 128;
constexpr int64_t kManyPairs = 2048;

// A count that is this many standard deviations too low rules a tensor out. One that only just pays
// is thus missed once in 30,000 times, and is then kept as it is.
constexpr double kDeviations = 4;

// For each tensor, how many standard deviations its count of flagged pairs lies above the least at
// which a blob pays. Waits once.
std::vector<double> sample_tensors(Call& call, std::span<Tensor> xs, int64_t pairs,
                                   double largest_share) {
  std::vector<uint8_t> flags(xs.size() * pairs);
  auto* on_device = call.scratch<uint8_t>(std::ssize(flags));
  for (int64_t item = 0; item < std::ssize(xs); ++item) {
    Tensor& x = xs[item];
    char* data = const_cast<char*>(call.read(x, "xs"));
    if (x.numel() == 0) refuse("xs must have elements to sample, but item ", item, " has none");
    // The real parts of complex128 can only look more promising than its elements.
    const Dtype dtype = dtype_of(x, "xs");
    const Column numbers =
        dtype == Dtype::kComplex128 ? Column{data, 2, Dtype::kFloat64} : Column{data, 1, dtype};
    call.map(pairs,
             maps::SamplePairs{numbers, layout_of(x), x.numel(), pairs, on_device + item * pairs});
  }
  call.backend().maps.fetch(call, flags.data(), on_device, std::ssize(flags));

  std::vector<double> deviations;
  for (int64_t item = 0; item < std::ssize(xs); ++item) {
    const auto flagged = std::ranges::count(std::span(flags).subspan(item * pairs, pairs), 1);
    // A blob spends at least a bit on each element.
    const double needed = 1 - largest_share + 1.0 / (8 * width_of(dtype_of(xs[item], "xs")));
    const double mean = static_cast<double>(pairs) * needed;
    deviations.push_back((static_cast<double>(flagged) - mean) / std::sqrt(mean * (1 - needed)));
  }
  return deviations;
}

// A bool on the CPU for each tensor: whether its blob of level 0 may be at most this share of it.
// Waits once, however many there are.
Tensor may_shrink(Tensors xs, double largest_share) {
  if (xs.empty()) refuse("xs must hold a tensor or more");
  Call call(xs[0], "xs");
  // Only where a second look costs no wait is a small first one worth it.
  const bool starts_small = !call.backend().waits;
  std::vector<double> deviations =
      sample_tensors(call, xs, starts_small ? kFewPairs : kManyPairs, largest_share);
  Tensor verdicts = empty_on({DeviceKind::kCpu, -1}, Shape{std::ssize(xs)}, Dtype::kBool);
  for (size_t item = 0; item < xs.size(); ++item) {
    if (starts_small && std::abs(deviations[item]) <= kDeviations) {
      deviations[item] = sample_tensors(call, {&xs[item], 1}, kManyPairs, largest_share)[0];
    }
    data_of<bool>(verdicts)[item] =
        dtype_of(xs[item], "xs") == Dtype::kBool || deviations[item] >= -kDeviations;
  }
  return verdicts;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_may_shrink(Tensor[] xs, float largest_share) -> Tensor");
}

RLE_REGISTER_KERNELS(library) { library.impl("_may_shrink", RLE_BOX(&may_shrink)); }

}  // namespace rle::ops
