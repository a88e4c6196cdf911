// The operators that encode.
#include <tuple>

#include "core/errors.h"
#include "core/runs/kernels.h"
#include "ops/dense.h"
#include "ops/runs/direct.h"

namespace rle::ops {
namespace {

struct Request {
  Coding coding;
  Grouping grouping;
  std::span<Tensor> xs;
  bool wide;
  std::span<Tensor> masks{};
  std::span<Tensor> references{};
  OptionalTensor threshold{};
  bool exact = false;
  std::optional<int64_t> capacity{};
  bool check = true;
};

struct Encoded {
  Tensor values;
  Tensor steps;
  OptionalTensor extra;  // The count if there is a capacity, the offsets of a batch.

  std::tuple<Tensor, Tensor> pair() && { return {std::move(values), std::move(steps)}; }
  std::tuple<Tensor, Tensor, Tensor> triple() && {
    return {std::move(values), std::move(steps), extra ? *std::move(extra) : Tensor()};
  }
};

struct Names {
  const char* x;
  const char* mask;
  const char* reference;
};

std::span<Tensor> as_span(OptionalTensor& tensor) {
  return tensor ? std::span(&*tensor, 1) : std::span<Tensor>();
}

void check_threshold(double value) {
  if (!(value >= 0)) refuse("threshold must be at least 0, but got ", value);
}

void check_marks(const Marks& marks, int64_t capacity) {
  check_threshold(marks.threshold);
  if (marks.count > capacity) {
    refuse("capacity ", capacity, " is too small: x needs ", marks.count, " entries");
  }
}

Threshold read_threshold(const Call& call, Tensor& threshold, Dtype x_dtype) {
  if (!is_real_floating(x_dtype)) {
    refuse("threshold needs x of a real floating dtype with one sign bit, but got ",
           name_of(x_dtype));
  }
  const Dtype dtype = dtype_of(threshold, "threshold");
  if (threshold.dim() != 0 || !is_real_number(dtype)) {
    refuse("threshold must be a real number or 0-dim tensor, but got ", name_of(dtype),
           " of shape ", shape_text(shape_of(threshold)));
  }
  if (threshold.is_cpu()) {
    const double value =
        load_real(Call(threshold, "threshold").read(threshold, "threshold"), 0, dtype);
    check_threshold(value);
    if (call.device().kind != DeviceKind::kCpu) return {value};
  }
  return {0, call.read(threshold, "threshold"), dtype};
}

void check_selectors(const Request& request, const Names& names) {
  const std::pair<bool, const char*> selectors[] = {{!request.masks.empty(), names.mask},
                                                    {request.threshold.has_value(), "threshold"},
                                                    {!request.references.empty(), names.reference},
                                                    {request.exact, "exact"}};
  const char* first = nullptr;
  for (const auto& [given, name] : selectors) {
    if (!given) continue;
    if (request.coding == Coding::kRuns) refuse("value runs take no selector, but got ", name);
    if (first != nullptr)
      refuse("at most one selector may be given, but got ", first, " and ", name);
    first = name;
  }
}

Encoded encode_any(Request request) {
  const Names names = request.grouping == Grouping::kSingle ? Names{"x", "mask", "reference"}
                                                            : Names{"xs", "masks", "references"};
  check_selectors(request, names);
  if (request.capacity && *request.capacity < 0) {
    refuse("capacity must be at least 0, but got ", *request.capacity);
  }
  Call call(request.xs[0], names.x);
  const Dense source(call, request.xs, request.grouping, names.x, Dense::Access::kRead);
  const ItemSizes sizes(request.xs, request.grouping, names.x);
  if (!request.wide && sizes.largest() > INT32_MAX) {
    refuse("int32 ", request.coding == Coding::kRuns ? "lengths" : "gaps", " cannot describe ",
           sizes.largest(), " elements: from 2^31 on, pass wide=True for int64");
  }

  const Dtype dtype = source.dtype();
  EncodeTask task{request.coding,    Selector::run_ends(dtype), sizes.items(), width_of(dtype),
                  &source.operand(), &source.operand(),         nullptr};
  std::optional<Dense> other;
  if (!request.masks.empty()) {
    other.emplace(call, request.masks, request.grouping, names.mask, Dense::Access::kRead);
    other->require_shapes_of(source);
    task.selector = Selector::nonzero(other->dtype());
    task.tested = &other->operand();
  } else if (!request.references.empty()) {
    other.emplace(call, request.references, request.grouping, names.reference,
                  Dense::Access::kRead);
    other->require_shapes_of(source);
    if (other->dtype() != dtype) {
      refuse(names.reference, " must have the dtype of ", names.x, ", ", name_of(dtype),
             ", but got ", name_of(other->dtype()));
    }
    task.selector = Selector::changed(dtype);
    task.reference = &other->operand();
  } else if (request.threshold) {
    task.selector = Selector::above(dtype, read_threshold(call, *request.threshold, dtype));
  } else if (request.coding == Coding::kSparse) {
    task.selector = request.exact ? Selector::any_bit(dtype) : Selector::nonzero(dtype);
  }

  const RunKernels& kernels = call.backend().runs;
  Marks marks = request.capacity ? Marks{} : kernels.mark(call, task, true);
  check_threshold(marks.threshold);
  const int64_t capacity = request.capacity.value_or(marks.count);
  Encoded encoded{call.empty(capacity, dtype),
                  call.empty(capacity, request.wide ? Dtype::kInt64 : Dtype::kInt32), std::nullopt};
  EncodeOutput output{encoded.values.mutable_data_ptr(),
                      encoded.steps.mutable_data_ptr(),
                      request.wide,
                      capacity,
                      nullptr,
                      nullptr};
  if (request.capacity) {
    encoded.extra = call.empty(Shape{}, Dtype::kInt64);
    output.count = static_cast<int64_t*>(encoded.extra->mutable_data_ptr());
    marks = kernels.encode(call, task, output, request.check);
    if (request.check) check_marks(marks, capacity);
    return encoded;
  }
  if (request.grouping != Grouping::kSingle) {
    encoded.extra = call.empty(task.items.count + 1, Dtype::kInt64);
    output.offsets = static_cast<int64_t*>(encoded.extra->mutable_data_ptr());
  }
  kernels.emit(call, task, marks, output);
  return encoded;
}

Request sparse_request(Tensor& x, OptionalTensor& mask, OptionalTensor threshold,
                       OptionalTensor& reference, bool exact, bool wide) {
  return {.coding = Coding::kSparse,
          .grouping = Grouping::kSingle,
          .xs = {&x, 1},
          .wide = wide,
          .masks = as_span(mask),
          .references = as_span(reference),
          .threshold = std::move(threshold),
          .exact = exact};
}

std::tuple<Tensor, Tensor> encode(Tensor x, bool wide) {
  return encode_any({Coding::kRuns, Grouping::kSingle, {&x, 1}, wide}).pair();
}

std::tuple<Tensor, Tensor> encode_sparse(Tensor x, OptionalTensor mask, OptionalTensor threshold,
                                         OptionalTensor reference, bool exact, bool wide) {
  return encode_any(sparse_request(x, mask, std::move(threshold), reference, exact, wide)).pair();
}

std::tuple<Tensor, Tensor, Tensor> encode_fixed(Tensor x, bool sparse, OptionalTensor mask,
                                                OptionalTensor threshold, OptionalTensor reference,
                                                bool exact, bool wide, int64_t capacity,
                                                bool check) {
  Request request = sparse_request(x, mask, std::move(threshold), reference, exact, wide);
  request.coding = Coding{sparse};
  request.capacity = capacity;
  request.check = check;
  return encode_any(std::move(request)).triple();
}

std::tuple<Tensor, Tensor, Tensor> encode_batch(Tensors xs, bool sparse, Tensors masks,
                                                OptionalTensor threshold, Tensors references,
                                                bool exact, bool wide, bool stacked) {
  const Grouping grouping = grouping_of(xs, stacked, "xs");
  Request request{Coding{sparse},       grouping, xs, wide, masks, references,
                  std::move(threshold), exact};
  return encode_any(std::move(request)).triple();
}

}  // namespace

std::pair<TensorHandle, TensorHandle> encode_directly(TensorHandle x, bool sparse, bool exact) {
  Tensor owned(static_cast<AtenTensorHandle>(x));
  const Encoded encoded = encode_any({.coding = Coding{sparse},
                                      .grouping = Grouping::kSingle,
                                      .xs = {&owned, 1},
                                      .wide = owned.numel() > INT32_MAX,
                                      .exact = exact});
  return {new_handle(encoded.values), new_handle(encoded.steps)};
}

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("encode(Tensor x, *, bool wide=False) -> (Tensor values, Tensor lengths)");
  library.def(
      "encode_sparse(Tensor x, Tensor? mask=None, *, Tensor? threshold=None, "
      "Tensor? reference=None, bool exact=False, bool wide=False) -> (Tensor values, Tensor gaps)");
  library.def(
      "_encode_fixed(Tensor x, bool sparse, Tensor? mask, Tensor? threshold, Tensor? reference, "
      "bool exact, bool wide, SymInt capacity, bool check) "
      "-> (Tensor values, Tensor steps, Tensor count)");
  library.def(
      "_encode_batch(Tensor[] xs, bool sparse, Tensor[] masks, Tensor? threshold, "
      "Tensor[] references, bool exact, bool wide, bool stacked) "
      "-> (Tensor values, Tensor steps, Tensor offsets)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("encode", RLE_BOX(&encode));
  library.impl("encode_sparse", RLE_BOX(&encode_sparse));
  library.impl("_encode_fixed", RLE_BOX(&encode_fixed));
  library.impl("_encode_batch", RLE_BOX(&encode_batch));
}

}  // namespace rle::ops
