// The operator behind `starts` and `indices`, which must refuse what decoding refuses.
#include <torch/csrc/stable/ops.h>

#include "ops/runs/encoding.h"
#include "ops/segments/window.h"

namespace rle::ops {
namespace {

// The steps as int64, checked and without their padding. Waits once, unless it must drop empty
// gaps.
Tensor live_steps(Tensor steps, const Shape& shape, OptionalTensor count, bool sparse) {
  Call call(steps, "steps");
  // The copy is what is checked, as the steps themselves may change. See Note [Raced inputs].
  const char* name = sparse ? "gaps" : "lengths";
  read_integers(call, steps, name, 1);
  steps = call.copy_of(steps, name);
  // The check reads no values, so the steps stand in for them.
  const Encoding encoding(call, Coding{sparse}, steps, steps, std::move(count), std::nullopt);
  const ItemSizes sizes(shape, Grouping::kSingle, "shape");
  const Validation found = encoding.index(sizes.items(), true).validation;
  const Tensor live = torch::stable::narrow(steps, 0, 0, found.count);
  if (found.has_empty_gaps) {
    const int64_t size = sizes.largest();
    return std::get<1>(window(live, live, {}, {}, {size}, 0, sparse, 0, size, /*wide=*/true));
  }
  Tensor result = call.empty(found.count, Dtype::kInt64);
  return torch::stable::copy_(result, live);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_live_steps(Tensor steps, SymInt[] shape, Tensor? count, bool sparse) -> Tensor");
}

RLE_REGISTER_KERNELS(library) { library.impl("_live_steps", RLE_BOX(&live_steps)); }

}  // namespace rle::ops
