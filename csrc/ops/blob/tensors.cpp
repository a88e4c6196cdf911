// The operators that write and read the blobs of tensors and encodings.
#include <algorithm>

#include "core/errors.h"
#include "ops/blob/open.h"
#include "ops/runs/encoding.h"
#include "ops/segments/window.h"

namespace rle::ops {

blob::Snippet bytes_of_blob(const Call& call, Tensor& blob) {
  const Dtype dtype = dtype_of(blob, "blob");
  const char* data = call.read(blob, "blob");
  if (dtype != Dtype::kUInt8 || blob.dim() != 1) {
    refuse("blob must be a 1-D uint8 tensor, but got ", name_of(dtype), " of shape ",
           shape_text(shape_of(blob)));
  }
  return {const_cast<char*>(data), blob.numel(), 0, blob.numel() > 1 ? blob.stride(0) : 1};
}

const blob::Header& open_blob(Call& call, blob::Reader& reader, Tensor& blob,
                              const blob::Head* head) {
  const blob::Kernels& kernels = call.backend().blobs;
  blob::Snippet bytes = bytes_of_blob(call, blob);
  const blob::Head own = head != nullptr ? *head : blob::fetch_heads(kernels, call, {&bytes, 1})[0];
  // Kernels read whole words, so a blob at an odd place in a larger buffer is copied.
  if (bytes.stride != 1 || reinterpret_cast<uintptr_t>(bytes.data) % 8 != 0) {
    blob::Batch given(Dtype::kUInt8);
    blob::Batch aligned(Dtype::kUInt8);
    given.add({bytes.data, bytes.stride}, bytes.size);
    bytes.data = static_cast<char*>(call.allocate(bytes.size));
    aligned.add({bytes.data}, bytes.size);
    kernels.copy(call, given, aligned)();
  }
  return reader.add(bytes.data, bytes.size, own);
}

namespace {

using blob::Kind;

Tensor compress(Tensor x, bool checksum, int64_t level) {
  Call call(x, "x");
  const Dense dense(call, {&x, 1}, Grouping::kSingle, "x", Dense::Access::kRead);
  const blob::Source source{shape_of(x), dense.dtype(), &dense.operand()};
  Tensors made;
  blob::write_tensors(call.backend().blobs, call, {&source, 1},
                      into_new_tensors(call, checksum, level, made));
  return made[0];
}

Tensor compress_entries(const Tensor& values, const Tensor& steps, const Shape& shape, bool sparse,
                        bool checksum, int64_t level) {
  Call call(values, "values");
  const Encoding encoding(call, Coding{sparse}, values, steps, std::nullopt, std::nullopt);
  const int64_t size = checked_numel(shape, "shape");
  const blob::Kernels& kernels = call.backend().blobs;
  EntryIndex index = encoding.start_index(Items::uniform(1, size), true);
  const blob::LongCounts longs = kernels.count_longs(call, encoding.entries(), index);
  encoding.finish_check(index, Items::uniform(1, size));
  if (index.validation.has_empty_gaps) {  // The format has no code for those.
    const auto [kept, gaps, numbers] =
        window(values, steps, {}, {}, {size}, 0, sparse, 0, size, size > INT32_MAX);
    return compress_entries(kept, gaps, shape, sparse, checksum, level);
  }
  Tensors made;
  blob::write_entries(kernels, call, encoding.entries(), index, longs, shape,
                      into_new_tensors(call, checksum, level, made));
  return made[0];
}

// One blob of a tensor or an encoding, with its header read.
class OpenBlob {
 public:
  explicit OpenBlob(Tensor bytes)
      : bytes_(std::move(bytes)),
        call_(bytes_, "blob"),
        reader_(call_.backend().blobs, call_),
        header_(open_blob(call_, reader_, bytes_)) {
    if (header_.kind == Kind::kDelta) {
      refuse("blob is a delta, which has no value of its own: apply it with rle.patch_state_dict_");
    }
  }

  const blob::Header& header() const { return header_; }

  // The kind, the dtype's code and the shape, on the CPU.
  Tensor description() const {
    const int64_t size = 2 + std::ssize(header_.shape);
    Tensor description = empty_on({DeviceKind::kCpu, -1}, {&size, 1}, Dtype::kInt64);
    auto* fields = static_cast<int64_t*>(description.mutable_data_ptr());
    fields[0] = static_cast<int64_t>(header_.kind);
    fields[1] = blob::code_of(header_.dtype);
    std::ranges::copy(header_.shape, fields + 2);
    return description;
  }

  // The tensor, or the values and steps. They are allocated only once the blob has been checked,
  // unless the check would need as much scratch anyway.
  Tensors read() {
    if (header_.body.version == 2 && header_.body.method == blob::Method::kRaw) {
      const Tensor out = call_.empty(header_.shape, header_.dtype);
      reader_.decode_values_into(data_of<char>(out));
      reader_.check();
      return {out};
    }
    reader_.check();
    if (header_.kind == Kind::kTensor) {
      const Tensor out = call_.empty(header_.shape, header_.dtype);
      const Operand dense{.data = static_cast<char*>(out.mutable_data_ptr()),
                          .layout = layout_of(out)};
      reader_.read_into({{&dense}})();
      return {out};
    }
    const Tensor values = call_.empty(header_.body.count, header_.dtype);
    const Tensor steps = call_.empty(header_.body.count, header_.step_dtype());
    reader_.read_entries(static_cast<char*>(values.mutable_data_ptr()),
                         static_cast<char*>(steps.mutable_data_ptr()));
    return {values, steps};
  }

 private:
  Tensor bytes_;
  Call call_;
  blob::Reader reader_;
  const blob::Header& header_;
};

// The tensor alone, or the values, the steps and the description.
Tensors read_blob(Tensor bytes, int64_t max_bytes) {
  OpenBlob blob(std::move(bytes));
  check_dense_size(blob.header(), max_bytes);
  Tensors parts = blob.read();
  if (parts.size() > 1) parts.push_back(blob.description());
  return parts;
}

Tensor describe_blob(Tensor bytes, int64_t max_bytes) {
  const OpenBlob blob(std::move(bytes));
  check_dense_size(blob.header(), max_bytes);
  return blob.description();
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_compress(Tensor x, bool checksum, int level) -> Tensor");
  library.def(
      "_compress_entries(Tensor values, Tensor steps, SymInt[] shape, bool sparse, bool checksum, "
      "int level) -> Tensor");
  library.def("_read_blob(Tensor blob, int max_bytes) -> Tensor[]");
  library.def("_describe_blob(Tensor blob, int max_bytes) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_compress", RLE_BOX(&compress));
  library.impl("_compress_entries", RLE_BOX(&compress_entries));
  library.impl("_read_blob", RLE_BOX(&read_blob));
  library.impl("_describe_blob", RLE_BOX(&describe_blob));
}

}  // namespace rle::ops
