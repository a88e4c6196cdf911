// The operators that write only the kept positions of a tensor.
#include "core/errors.h"
#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

void update(Tensor dst, const Tensor& values, Tensor gaps, OptionalTensor count, bool check,
            const Update& how) {
  Call call(values, "values");
  const Encoding encoding(call, Coding::kSparse, values, std::move(gaps), std::move(count),
                          std::nullopt);
  const Dense dense(call, {&dst, 1}, Grouping::kSingle, "dst", Dense::Access::kWrite);
  encoding.check_destination(dense, "dst");
  const Items items = Items::uniform(1, dst.numel());
  const EntryIndex index = encoding.index(items, check);
  call.backend().runs.update(call, encoding.entries(), index, items, dense.operand(), how);
}

Update addition(OptionalTensor alpha, Dtype dtype) {
  if (is_float8(dtype) || is_microscaling(dtype)) {
    refuse("add_ needs a dtype that torch.add takes, but got ", name_of(dtype));
  }
  if (!alpha) return {Action::kAdd};
  const Dtype given = dtype_of(*alpha, "alpha");
  if (!alpha->is_cpu() || alpha->dim() != 0) refuse("alpha must be a 0-dim tensor on the CPU");
  if (given == Dtype::kFloat4E2M1FNX2) refuse("alpha must be one number, but got ", name_of(given));
  const bool whole = given == Dtype::kBool || is_integer(given);
  if (!is_complex(dtype) && (is_complex(given) || (!whole && !is_real_floating(dtype)))) {
    refuse("alpha must not need a promotion of ", name_of(dtype), ", but got ", name_of(given));
  }
  const char* data = Call(*alpha, "alpha").read(*alpha, "alpha");
  return {Action::kAdd, whole ? load_integer(data, 0, given) : 0,
          load_real(data, 0, real_part_of(given)),
          is_complex(given) ? load_real(data, 1, real_part_of(given)) : 0};
}

void patch(Tensor dst, const Tensor& values, Tensor gaps, OptionalTensor count, bool check) {
  update(std::move(dst), values, std::move(gaps), std::move(count), check, {Action::kPatch});
}

void add(Tensor dst, const Tensor& values, Tensor gaps, OptionalTensor count, bool check,
         OptionalTensor alpha) {
  update(std::move(dst), values, std::move(gaps), std::move(count), check,
         addition(std::move(alpha), dtype_of(values, "values")));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_patch(Tensor(a!) dst, Tensor values, Tensor gaps, Tensor? count, bool check) -> ()");
  library.def(
      "_add(Tensor(a!) dst, Tensor values, Tensor gaps, Tensor? count, bool check, Tensor? alpha) "
      "-> ()");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_patch", RLE_BOX(&patch));
  library.impl("_add", RLE_BOX(&add));
}

}  // namespace rle::ops
