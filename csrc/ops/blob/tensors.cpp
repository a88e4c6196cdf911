// The operators that write and read blobs.
#include <algorithm>
#include <tuple>

#include "core/blob/writer.h"
#include "core/errors.h"
#include "core/overlap.h"
#include "ops/blob/open.h"
#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

using blob::Kind;

// Runs `write` on a writer whose blob is a new tensor.
template <class Write>
Tensor new_blob(Call& call, bool checksum, const Write& write) {
  Tensor made;
  blob::Writer writer(call.backend(), call, checksum, [&](int64_t bytes) {
    made = call.empty(bytes, Dtype::kUInt8);
    return static_cast<char*>(made.mutable_data_ptr());
  });
  write(writer);
  return made;
}

// Kernels read whole words, so a blob at an odd place in a larger buffer is copied.
blob::Reader open_blob(const Call& call, Context& context, Tensor& tensor) {
  const Dense bytes(call, {&tensor, 1}, Grouping::kSingle, "blob", Dense::Access::kRead);
  if (bytes.dtype() != Dtype::kUInt8 || tensor.dim() != 1) {
    refuse("blob must be a 1-D uint8 tensor, but got ", name_of(bytes.dtype()), " of shape ",
           shape_text(shape_of(tensor)));
  }
  char* data = bytes.operand().data;
  if (!bytes.operand().layout.contiguous() || reinterpret_cast<uintptr_t>(data) % 8 != 0) {
    data = static_cast<char*>(context.allocate(tensor.numel()));
    call.backend().blobs.flatten(context, {bytes.operand(), tensor.numel(), 1}, data);
  }
  return {call.backend(), context, data, tensor.numel()};
}

blob::Reader open_blob(Call& call, Tensor& tensor) { return open_blob(call, call, tensor); }

// The caller names what it expects, so that the results of an operator follow from its arguments.
void check_expected(const blob::Header& header, bool kind_fits, const Shape& shape, int64_t dtype) {
  if (!kind_fits || header.shape != shape || blob::code_of(header.dtype) != dtype) {
    refuse("blob must hold the kind, shape and dtype that _describe_blob gave for it");
  }
}

Tensor compress(Tensor x, bool checksum) {
  Call call(x, "x");
  const Dense source(call, {&x, 1}, Grouping::kSingle, "x", Dense::Access::kRead);
  return new_blob(call, checksum, [&](blob::Writer& writer) {
    writer.write_tensor({source.operand(), shape_of(x), source.dtype()});
  });
}

Tensor compress_entries(const Tensor& values, Tensor steps, const Shape& shape, bool sparse,
                        bool checksum) {
  Call call(values, "values");
  const Encoding encoding(call, Coding{sparse}, values, std::move(steps), std::nullopt,
                          std::nullopt);
  encoding.index(Items::uniform(1, checked_numel(shape, "shape")), true);
  return new_blob(call, checksum,
                  [&](blob::Writer& writer) { writer.write_entries(encoding.entries(), shape); });
}

Tensor diff(Tensor changed, Tensor old) {
  Call call(changed, "new");
  const Dense source(call, {&changed, 1}, Grouping::kSingle, "new", Dense::Access::kRead);
  const Dense base(call, {&old, 1}, Grouping::kSingle, "old", Dense::Access::kRead);
  base.require_shapes_of(source);
  if (base.dtype() != source.dtype()) {
    refuse("old must have the dtype of new, ", name_of(source.dtype()), ", but got ",
           name_of(base.dtype()));
  }
  return new_blob(call, true, [&](blob::Writer& writer) {
    writer.write_delta({source.operand(), shape_of(changed), source.dtype()}, base.operand());
  });
}

// The kind, the dtype's code and the shape, on the CPU.
Tensor describe_blob(Tensor bytes, int64_t max_bytes) {
  Call call(bytes, "blob");
  const blob::Reader reader = open_blob(call, bytes);
  const blob::Header& header = reader.header();
  if (header.kind == Kind::kDelta) {
    refuse("blob is a delta, which has no value of its own: apply it with rle.patch_state_dict_");
  }
  reader.check_dense_size(max_bytes);

  const int64_t size = 2 + std::ssize(header.shape);
  Tensor description = empty_on({DeviceKind::kCpu, -1}, {&size, 1}, Dtype::kInt64);
  auto* fields = static_cast<int64_t*>(description.mutable_data_ptr());
  fields[0] = static_cast<int64_t>(header.kind);
  fields[1] = blob::code_of(header.dtype);
  std::ranges::copy(header.shape, fields + 2);
  return description;
}

Tensor decompress(Tensor bytes, const Shape& shape, int64_t dtype) {
  Call call(bytes, "blob");
  blob::Reader reader = open_blob(call, bytes);
  const blob::Header& header = reader.header();
  check_expected(header, header.kind == Kind::kTensor, shape, dtype);
  reader.check_checksum();
  reader.check_places();
  Tensor out = call.empty(shape, header.dtype);
  reader.read_into(blob::flat_operand(out.mutable_data_ptr(), header.elements));
  return out;
}

std::tuple<Tensor, Tensor> decompress_entries(Tensor bytes, const Shape& shape, int64_t dtype,
                                              bool wide) {
  Call call(bytes, "blob");
  blob::Reader reader = open_blob(call, bytes);
  const blob::Header& header = reader.header();
  const bool has_entries = header.kind == Kind::kRuns || header.kind == Kind::kSparseRuns;
  check_expected(header, has_entries && wide == (header.step_width() == 8), shape, dtype);
  reader.check_checksum();
  Tensor values = call.empty(header.body.count, header.dtype);
  Tensor steps = call.empty(header.body.count, wide ? Dtype::kInt64 : Dtype::kInt32);
  reader.read_entries(static_cast<char*>(values.mutable_data_ptr()),
                      static_cast<char*>(steps.mutable_data_ptr()));
  return {std::move(values), std::move(steps)};
}

// Checking and applying are apart, so that all of a state dict is checked before any is written.
enum class Stage : bool { kCheck, kApply };

void use_delta(Tensor& old, Tensor& bytes, Stage stage) {
  Call call(old, "the tensor");
  const Dense base(call, {&old, 1}, Grouping::kSingle, "the tensor", Dense::Access::kWrite);
  blob::Reader reader = open_delta(call, call, old, base, bytes);
  if (stage == Stage::kCheck) reader.check_checksum();
  reader.check_places();
  if (stage == Stage::kCheck) return reader.check_base(base.operand());
  reader.read_into(base.operand());
}

void check_delta(Tensor old, Tensor bytes) { use_delta(old, bytes, Stage::kCheck); }
void apply_delta(Tensor old, Tensor bytes) { use_delta(old, bytes, Stage::kApply); }

}  // namespace

blob::Reader open_delta(const Call& call, Context& context, const Tensor& old, const Dense& base,
                        Tensor& bytes) {
  blob::Reader reader = open_blob(call, context, bytes);
  const blob::Header& header = reader.header();
  if (header.kind != Kind::kDelta) {
    refuse("blob must come from rle.diff_state_dict, but comes from rle.compress");
  }
  if (header.dtype != base.dtype() || !std::ranges::equal(header.shape, shape_of(old))) {
    refuse("the delta is for ", name_of(header.dtype), " of shape ", shape_text(header.shape),
           ", but the tensor is ", name_of(base.dtype()), " of shape ", shape_text(shape_of(old)));
  }
  if (overlap({base.operand().data, base.operand().layout, width_of(base.dtype())},
              {bytes.const_data_ptr(), layout_of(bytes), 1})) {
    refuse("the tensor must not overlap its delta in memory");
  }
  return reader;
}

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_compress(Tensor x, bool checksum) -> Tensor");
  library.def(
      "_compress_entries(Tensor values, Tensor steps, SymInt[] shape, bool sparse, bool checksum) "
      "-> Tensor");
  library.def("_describe_blob(Tensor blob, int max_bytes) -> Tensor");
  library.def("_decompress(Tensor blob, SymInt[] shape, int dtype) -> Tensor");
  library.def(
      "_decompress_entries(Tensor blob, SymInt[] shape, int dtype, bool wide) "
      "-> (Tensor values, Tensor steps)");
  library.def("_diff(Tensor new, Tensor old) -> Tensor");
  // Declared as writing, so that no compiler drops it for having no result.
  library.def("_check_delta(Tensor(a!) old, Tensor blob) -> ()");
  library.def("_apply_delta(Tensor(a!) old, Tensor blob) -> ()");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_compress", RLE_BOX(&compress));
  library.impl("_compress_entries", RLE_BOX(&compress_entries));
  library.impl("_describe_blob", RLE_BOX(&describe_blob));
  library.impl("_decompress", RLE_BOX(&decompress));
  library.impl("_decompress_entries", RLE_BOX(&decompress_entries));
  library.impl("_diff", RLE_BOX(&diff));
  library.impl("_check_delta", RLE_BOX(&check_delta));
  library.impl("_apply_delta", RLE_BOX(&apply_delta));
}

}  // namespace rle::ops
