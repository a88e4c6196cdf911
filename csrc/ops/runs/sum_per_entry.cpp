// The transpose of decoding, which gradients need: each entry sums the elements that it fills.
#include "core/errors.h"
#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

// Never waits. Sparse values keep the dtype; sums of runs are float64 or complex128.
Tensor sum_per_entry(Tensors xs, Tensor steps, OptionalTensor count, const OptionalTensor& offsets,
                     bool sparse, bool stacked) {
  const Grouping batch = grouping_of(xs, stacked || !offsets, "xs");
  const Grouping grouping = offsets ? batch : Grouping::kSingle;
  Call call(xs[0], "xs");
  const Dense dense(call, xs, grouping, "xs", Dense::Access::kRead);
  const ItemSizes sizes(xs, grouping, "xs");
  if (!sparse && dense.dtype() == Dtype::kFloat4E2M1FNX2) {
    refuse("runs of ", name_of(dense.dtype()), " have no gradient, as an element is two numbers");
  }
  const Dtype sum_dtype = is_complex(dense.dtype()) ? Dtype::kComplex128 : Dtype::kFloat64;
  Tensor values = call.empty(steps.numel(), sparse ? dense.dtype() : sum_dtype);
  call.backend().maps.fill(call, values.mutable_data_ptr(), 0,
                           values.numel() * static_cast<int64_t>(values.element_size()));

  const Encoding encoding(call, Coding{sparse}, values, std::move(steps), std::move(count),
                          offsets);
  const EntryIndex index = encoding.index(sizes.items(), false);
  const RunKernels& kernels = call.backend().runs;
  if (sparse) {
    kernels.update(call, encoding.entries(), index, sizes.items(), dense.operand(),
                   {Action::kGather});
  } else {
    kernels.sum_runs(call, encoding.entries(), index, sizes.items(), dense.operand(),
                     dense.dtype());
  }
  return values;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_collect(Tensor[] xs, Tensor steps, Tensor? count, Tensor? offsets, bool sparse, "
      "bool stacked) -> Tensor");
}

RLE_REGISTER_KERNELS(library) { library.impl("_collect", RLE_BOX(&sum_per_entry)); }

}  // namespace rle::ops
