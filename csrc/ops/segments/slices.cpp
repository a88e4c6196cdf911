// The operators that move slices between entries and the places that they cover.
#include "core/errors.h"
#include "core/overlap.h"
#include "ops/segments/indexed_steps.h"
#include "ops/segments/sliced.h"

namespace rle::ops {
namespace {

// Only other operators make these tensors, so they are taken in just that form.
int64_t* read_numbers(const Call& call, Tensor& tensor, const char* name, int64_t rank) {
  auto* data = const_cast<char*>(call.read(tensor, name));
  if (dtype_of(tensor, name) != Dtype::kInt64 || tensor.dim() != rank) {
    refuse(name, " must be int64 and have ", rank, " dims, but got ",
           name_of(dtype_of(tensor, name)), " of shape ", shape_text(shape_of(tensor)));
  }
  if (tensor.numel() > 0 && tensor.size(rank - 1) > 1 && tensor.stride(rank - 1) != 1) {
    refuse(name, " must have contiguous rows, but has strides ", shape_text(strides_of(tensor)));
  }
  return reinterpret_cast<int64_t*>(data);
}

Bounds read_bounds(const Call& call, Tensor& bounds) {
  int64_t* begins = read_numbers(call, bounds, "bounds", 2);
  if (bounds.size(0) != 2) refuse("bounds must have two rows, but has ", bounds.size(0));
  return {begins, bounds.numel() > 0 ? begins + bounds.stride(0) : nullptr, bounds.size(1)};
}

Tensor spread_into_new(Call& call, const Sliced& values, const Bounds& bounds, int64_t size) {
  const Sliced out = values.resized(call, size, values.dtype());
  spread(call, values, bounds, out);
  return out.tensor();
}

Tensor decode_along(const Tensor& values, int64_t dim, StepArguments parts) {
  Call call(values, "values");
  const Sliced sliced(call, values, dim, "values");
  const IndexedSteps indexed(call, parts, true);
  sliced.require_count(parts.steps.numel(), parts.coding == Coding::kRuns ? "lengths" : "gaps");
  const int64_t size = parts.sizes.empty() ? indexed.index().validation.total : parts.sizes[0];
  return spread_into_new(call, sliced, indexed.bounds(), size);
}

Tensor decode_slices(const Tensor& values, Tensor lengths, int64_t dim,
                     std::optional<int64_t> size) {
  return decode_along(values, dim,
                      {Coding::kRuns, std::move(lengths), {}, {}, size ? Shape{*size} : Shape{}});
}

Tensor decode_sparse_slices(const Tensor& values, Tensor gaps, int64_t dim, int64_t size,
                            OptionalTensor count) {
  return decode_along(values, dim,
                      {Coding::kSparse, std::move(gaps), std::move(count), {}, {size}});
}

// The operators that take bounds or numbers never wait.

Tensor spread_slices(const Tensor& values, Tensor bounds, int64_t dim, int64_t size) {
  Call call(values, "values");
  const Sliced sliced(call, values, dim, "values");
  const Bounds listed = read_bounds(call, bounds);
  sliced.require_count(listed.count, "the lengths or gaps");
  return spread_into_new(call, sliced, listed, size);
}

void spread_into(const Tensor& out, const Tensor& values, Tensor bounds, int64_t dim) {
  Call call(values, "values");
  const Sliced from(call, values, dim, "values");
  const Sliced to(call, out, dim, "out", Dense::Access::kWrite);
  const Bounds listed = read_bounds(call, bounds);
  from.require_count(listed.count, "the lengths or gaps");
  Shape wanted(shape_of(values).begin(), shape_of(values).end());
  wanted[from.dim()] = to.count();
  if (to.dtype() != from.dtype() || !std::ranges::equal(wanted, shape_of(out))) {
    refuse("out must be ", name_of(from.dtype()), " of shape ", shape_text(wanted), ", but got ",
           name_of(to.dtype()), " of shape ", shape_text(shape_of(out)));
  }
  const int width = width_of(to.dtype());
  if (overlap({to.slices().data, layout_of(out), width},
              {from.slices().data, layout_of(from.tensor()), width})) {
    refuse("out must not overlap values in memory");
  }
  spread(call, from, listed, to);
}

Tensor gather_slices(const Tensor& values, Tensor numbers, int64_t dim) {
  Call call(values, "values");
  return gather(call, Sliced(call, values, dim, "values"),
                read_numbers(call, numbers, "numbers", 1), numbers.numel());
}

Tensor reduce_within(Call& call, const Sliced& from, const Bounds& listed, int64_t code) {
  if (code < 0 || code > static_cast<int64_t>(ReduceOp::kMin)) refuse("op is unknown: ", code);
  const auto op = static_cast<ReduceOp>(code);
  const Dtype dtype = from.dtype();
  const bool whole = dtype <= Dtype::kInt64;
  const bool fits = whole               ? op != ReduceOp::kMean
                    : is_complex(dtype) ? op <= ReduceOp::kMean
                                        : width_of(dtype) > 1;
  if (!fits) refuse("y must have a dtype that this reduction takes, but got ", name_of(dtype));
  const Sliced to =
      from.resized(call, listed.count, whole && op == ReduceOp::kSum ? Dtype::kInt64 : dtype);
  if (to.tensor().numel() > 0) {
    call.backend().segments.reduce(
        call, {op, real_part_of(dtype), from.slices(true), to.slices(true), listed});
  }
  return to.tensor();
}

Tensor reduce_slices(const Tensor& y, Tensor bounds, int64_t dim, int64_t code) {
  Call call(y, "y");
  return reduce_within(call, Sliced(call, y, dim, "y"), read_bounds(call, bounds), code);
}

// For the entries of one item, whose bounds then need no tensor. With `check`, it waits.
Tensor reduce_entries(const Tensor& y, Tensor steps, OptionalTensor count, int64_t dim,
                      int64_t code, bool sparse, bool check) {
  Call call(y, "y");
  const Sliced from(call, y, dim, "y");
  const IndexedSteps indexed(
      call, {Coding{sparse}, std::move(steps), std::move(count), {}, {from.count()}}, check);
  return reduce_within(call, from, indexed.bounds(), code);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("decode_slices(Tensor values, Tensor lengths, int dim, SymInt? size=None) -> Tensor");
  library.def(
      "decode_sparse_slices(Tensor values, Tensor gaps, int dim, SymInt size, Tensor? count=None) "
      "-> Tensor");
  library.def("_spread(Tensor values, Tensor bounds, int dim, SymInt size) -> Tensor");
  library.def("_spread_into(Tensor(a!) out, Tensor values, Tensor bounds, int dim) -> ()");
  library.def("_gather(Tensor values, Tensor numbers, int dim) -> Tensor");
  library.def("_reduce(Tensor y, Tensor bounds, int dim, int op) -> Tensor");
  library.def(
      "_reduce_entries(Tensor y, Tensor steps, Tensor? count, int dim, int op, bool sparse, "
      "bool check) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("decode_slices", RLE_BOX(&decode_slices));
  library.impl("decode_sparse_slices", RLE_BOX(&decode_sparse_slices));
  library.impl("_spread", RLE_BOX(&spread_slices));
  library.impl("_spread_into", RLE_BOX(&spread_into));
  library.impl("_gather", RLE_BOX(&gather_slices));
  library.impl("_reduce", RLE_BOX(&reduce_slices));
  library.impl("_reduce_entries", RLE_BOX(&reduce_entries));
}

}  // namespace rle::ops
