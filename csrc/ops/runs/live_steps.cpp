// The operator behind `starts` and `indices`, which must refuse what decoding refuses.
#include <torch/csrc/stable/ops.h>

#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

// The steps as int64, checked and without their padding. Waits once.
Tensor live_steps(Tensor steps, const Shape& shape, OptionalTensor count, bool sparse) {
  Call call(steps, "steps");
  // The check reads no values, so the steps stand in for them.
  const Encoding encoding(call, Coding{sparse}, steps, steps, std::move(count), std::nullopt);
  const ItemSizes sizes(shape, Grouping::kSingle, "shape");
  const int64_t live = encoding.index(sizes.items(), true).validation.count;
  Tensor result = call.empty(live, Dtype::kInt64);
  torch::stable::copy_(result, torch::stable::narrow(steps, 0, 0, live));
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_live_steps(Tensor steps, SymInt[] shape, Tensor? count, bool sparse) -> Tensor");
}

RLE_REGISTER_KERNELS(library) { library.impl("_live_steps", RLE_BOX(&live_steps)); }

}  // namespace rle::ops
