// The operators that write only the kept positions of a tensor.
#include "core/errors.h"
#include "core/overlap.h"
#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

// `alpha` must outlive the result.
Update addition(OptionalTensor& alpha, const Tensor& values) {
  const Dtype dtype = dtype_of(values, "values");
  if (is_float8(dtype) || is_microscaling(dtype)) {
    refuse("add_ needs a dtype that torch.add takes, but got ", name_of(dtype));
  }
  if (!alpha) return {Action::kAdd};
  const Dtype alpha_dtype = dtype_of(*alpha, "alpha");
  if (alpha->dim() != 0)
    refuse("alpha must be 0-dim, but got shape ", shape_text(shape_of(*alpha)));
  if (alpha_dtype == Dtype::kFloat4E2M1FNX2)
    refuse("alpha must be one number, but got ", name_of(alpha_dtype));
  const bool whole = alpha_dtype == Dtype::kBool || is_integer(alpha_dtype);
  if (!is_complex(dtype) && (is_complex(alpha_dtype) || (!whole && !is_real_floating(dtype)))) {
    refuse("alpha must not need a promotion of ", name_of(dtype), ", but got ",
           name_of(alpha_dtype));
  }
  const bool is_on_host = alpha->is_cpu() && !values.is_cpu();
  const char* data = is_on_host ? Call(*alpha, "alpha").read(*alpha, "alpha")
                                : Call(values, "values").read(*alpha, "alpha");
  const Update how{.action = Action::kAdd, .on_device = data, .alpha_dtype = alpha_dtype};
  return is_on_host ? how.loaded() : how;
}

void update(Tensor dst, const Tensor& values, Tensor gaps, OptionalTensor count, bool check,
            bool add, OptionalTensor alpha) {
  if (alpha && !add) refuse("alpha goes with add");
  Update how = add ? addition(alpha, values) : Update{Action::kPatch};
  Call call(values, "values");
  const Encoding encoding(call, Coding::kSparse, values, std::move(gaps), std::move(count),
                          std::nullopt);
  const Dense dense(call, {&dst, 1}, Grouping::kSingle, "dst", Dense::Access::kWrite);
  encoding.check_destination(dense, "dst");
  // Some warps read alpha when others have already written to dst.
  if (alpha && how.on_device != nullptr &&
      overlap({dense.operand().data, dense.operand().layout, width_of(dense.dtype())},
              {how.on_device, layout_of(*alpha), width_of(how.alpha_dtype)})) {
    alpha = call.copy_of(*alpha, "alpha");
    how = addition(alpha, values);
  }
  const Items items = Items::uniform(1, dst.numel());
  const EntryIndex index = encoding.index(items, check);
  call.backend().runs.update(call, encoding.entries(), index, items, dense.operand(), how);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_update(Tensor(a!) dst, Tensor values, Tensor gaps, Tensor? count, bool check, bool add, "
      "Tensor? alpha) -> ()");
}

RLE_REGISTER_KERNELS(library) { library.impl("_update", RLE_BOX(&update)); }

}  // namespace rle::ops
