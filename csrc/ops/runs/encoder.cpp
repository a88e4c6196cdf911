#include "ops/runs/encoder.h"

#include "core/errors.h"

namespace rle::ops {
namespace {

struct Names {
  const char* mask;
  const char* reference;
};

std::span<Tensor> as_span(OptionalTensor& tensor) {
  return tensor ? std::span(&*tensor, 1) : std::span<Tensor>();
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
                                                    {request.exact, "exact"},
                                                    {request.topk, "topk"}};
  const char* first = nullptr;
  for (const auto& [is_given, name] : selectors) {
    if (!is_given) continue;
    if (request.coding == Coding::kRuns) refuse("value runs take no selector, but got ", name);
    if (first != nullptr)
      refuse("at most one selector may be given, but got ", first, " and ", name);
    first = name;
  }
}

}  // namespace

void check_threshold(double value) {
  if (!(value >= 0)) refuse("threshold must be at least 0, but got ", value);
}

void require_capacity(int64_t capacity, int64_t count) {
  if (count > capacity) refuse("capacity ", capacity, " is too small: x needs ", count, " entries");
}

Request Request::single(Coding coding, Tensor& x, OptionalTensor& mask, OptionalTensor threshold,
                        OptionalTensor& reference, bool exact) {
  return {coding,        Grouping::kSingle,  {&x, 1},
          as_span(mask), as_span(reference), std::move(threshold),
          exact};
}

EncodeInputs::EncodeInputs(const Call& call, Request& request)
    : coding_(request.coding),
      source_(call, request.xs, request.grouping, request.name(), Dense::Access::kRead),
      selector_(Selector::run_ends(dtype())) {
  const Names names = request.grouping == Grouping::kSingle ? Names{"mask", "reference"}
                                                            : Names{"masks", "references"};
  check_selectors(request, names);
  if (!request.masks.empty()) {
    other_.emplace(call, request.masks, request.grouping, names.mask, Dense::Access::kRead);
    other_->require_shapes_of(source_);
    selector_ = Selector::nonzero(other_->dtype());
  } else if (!request.references.empty()) {
    other_.emplace(call, request.references, request.grouping, names.reference,
                   Dense::Access::kRead);
    other_->require_shapes_of(source_);
    if (other_->dtype() != dtype()) {
      refuse(names.reference, " must have the dtype of ", request.name(), ", ", name_of(dtype()),
             ", but got ", name_of(other_->dtype()));
    }
    selector_ = Selector::changed(dtype());
  } else if (request.threshold) {
    selector_ = Selector::above(dtype(), read_threshold(call, *request.threshold, dtype()));
  } else if (request.coding == Coding::kSparse) {
    selector_ = request.exact ? Selector::any_bit(dtype()) : Selector::nonzero(dtype());
  }
}

EncodeTask EncodeInputs::task(const Items& items) const {
  const Operand* source = &source_.operand();
  EncodeTask task{coding_, selector_, items, width_of(dtype()), source, source, nullptr};
  if (other_)
    (has_reference(selector_.predicate) ? task.reference : task.tested) = &other_->operand();
  return task;
}

void Sizing::require_room(Coding coding, int64_t size) const {
  if (capacity && *capacity < 0) refuse("capacity must be at least 0, but got ", *capacity);
  if (wide || size <= INT32_MAX) return;
  refuse("int32 ", coding == Coding::kRuns ? "lengths" : "gaps", " cannot describe ", size,
         " elements: from 2^31 on, pass wide=True for int64");
}

Encoded run_encoder(Call& call, const EncodeTask& task, Dtype dtype, const Sizing& sizing,
                    const InputCheck& check_inputs) {
  const RunKernels& kernels = call.backend().runs;
  const auto check = [&](const Marks& marks) {
    if (sizing.check && check_inputs) check_inputs(marks);
    check_threshold(marks.threshold);
  };
  Marks marks = sizing.capacity ? Marks{} : kernels.mark(call, task, true);
  if (!sizing.capacity) check(marks);
  const int64_t capacity = sizing.capacity.value_or(marks.count);
  Encoded encoded{call.empty(capacity, dtype), call.empty(capacity, sizing.step_dtype()), {}, {}};
  EncodeOutput output{encoded.values.mutable_data_ptr(),
                      encoded.steps.mutable_data_ptr(),
                      sizing.wide,
                      capacity,
                      nullptr,
                      nullptr};
  if (sizing.batched) {
    output.offsets =
        data_of<int64_t>(encoded.offsets.emplace(call.empty(task.items.count + 1, Dtype::kInt64)));
  }
  if (sizing.capacity || sizing.counted)
    output.count = data_of<int64_t>(encoded.count.emplace(call.empty(Shape{}, Dtype::kInt64)));
  if (!sizing.capacity) {
    kernels.emit(call, task, marks, output);
    return encoded;
  }
  marks = kernels.encode(call, task, output, sizing.check);
  if (!sizing.check) return encoded;
  check(marks);
  require_capacity(capacity, marks.count);
  return encoded;
}

Encoded encode_elements(Request request, const Sizing& sizing) {
  Call call(request.xs[0], request.name());
  const EncodeInputs inputs(call, request);
  const ItemSizes sizes(request.xs, request.grouping, request.name());
  sizing.require_room(request.coding, sizes.largest());
  return run_encoder(call, inputs.task(sizes.items()), inputs.dtype(), sizing);
}

}  // namespace rle::ops
