// Splits a batch into views. Being a composite of aten::unbind, it has that operator's gradient,
// view tracking and fake kernel on every device.
#include "core/errors.h"
#include "ops/call.h"

namespace rle::ops {
namespace {

// Boxed by hand, so that unbind's list goes back to the caller without being taken apart.
void zero_copy_split(StableIValue* stack, uint64_t /*arguments*/, uint64_t /*results*/) {
  const auto x = torch::stable::detail::to<Tensor>(stack[0]);
  const auto dim = torch::stable::detail::to<int64_t>(stack[1]);
  if (!x.defined()) refuse("x must be a tensor, but got None");
  int32_t layout = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(x.get(), &layout));
  if (layout != aoti_torch_layout_strided()) refuse("x must be a dense tensor, but is not strided");
  const int64_t rank = x.dim();
  if (rank == 0) refuse("x must have a dim to split, but is 0-dim");
  if (dim < -rank || dim >= rank) {
    refuse("dim must be from ", -rank, " to ", rank - 1, ", but got ", dim);
  }
  stack[0] = torch::stable::detail::from(x);
  if (torch_call_dispatcher("aten::unbind", "int", stack, TORCH_ABI_VERSION) !=
      AOTI_TORCH_SUCCESS) {
    operator_failed("aten::unbind");
  }
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("zero_copy_split(Tensor(a -> *) x, int dim=0) -> Tensor(a)[]");
}

STABLE_TORCH_LIBRARY_IMPL(rle, CompositeImplicitAutograd, library) {
  library.impl("zero_copy_split", guarded<&zero_copy_split>);
}

// vmap decomposes a composite operator only if it is registered under this key too.
STABLE_TORCH_LIBRARY_IMPL(rle, FuncTorchBatchedDecomposition, library) {
  library.impl("zero_copy_split", guarded<&zero_copy_split>);
}

}  // namespace rle::ops
