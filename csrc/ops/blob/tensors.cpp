// The operators that write and read the blobs of tensors and encodings.
#include "ops/blob/tensors.h"

#include <algorithm>

#include "core/errors.h"
#include "ops/blob/slices.h"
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
  const blob::Head fetched =
      head != nullptr ? *head : blob::fetch_heads(kernels, call, {&bytes, 1})[0];
  // Kernels read whole words, so a blob at an odd place in a larger buffer is copied.
  if (!bytes.is_word_aligned()) {
    blob::Batch strided(Dtype::kUInt8);
    blob::Batch aligned(Dtype::kUInt8);
    strided.add({bytes.data, bytes.stride}, bytes.size);
    bytes.data = static_cast<char*>(call.allocate(bytes.size));
    aligned.add({bytes.data}, bytes.size);
    kernels.copy(call, strided, aligned)();
  }
  return reader.add(bytes.data, bytes.size, fetched);
}

Tensor compress(Tensor x, bool checksum, int64_t level) {
  Call call(x, "x");
  const Dense dense(call, {&x, 1}, Grouping::kSingle, "x", Dense::Access::kRead);
  const blob::Source source{shape_of(x), dense.dtype(), &dense.operand()};
  Tensors blobs;
  blob::write_tensors(call.backend().blobs, call, {&source, 1},
                      into_new_tensors(call, checksum, level, blobs));
  return blobs[0];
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
  Tensors blobs;
  blob::write_entries(kernels, call, encoding.entries(), index, longs, shape,
                      into_new_tensors(call, checksum, level, blobs));
  return blobs[0];
}

OpenBlob::OpenBlob(Tensor bytes, const blob::Head& head)
    : bytes_(std::move(bytes)),
      call_(bytes_, "blob"),
      reader_(call_.backend().blobs, call_),
      header_(open_blob(call_, reader_, bytes_, &head)) {
  if (header_.kind == blob::Kind::kDelta) {
    refuse("blob is a delta, which has no value of its own: apply it with rle.patch_state_dict_");
  }
}

Tensors OpenBlob::read() {
  if (header_.body.version == 2 && header_.body.method == blob::Method::kRaw) {
    const Tensor out = call_.empty(header_.shape, header_.dtype);
    reader_.decode_values_into(data_of<char>(out));
    reader_.check();
    return {out};
  }
  reader_.check();
  if (header_.kind == blob::Kind::kTensor) {
    const Tensor out = call_.empty(header_.shape, header_.dtype);
    const Operand dense{.data = data_of<char>(out), .layout = layout_of(out)};
    reader_.read_into({{&dense}})();
    return {out};
  }
  const Tensor values = call_.empty(header_.body.count, header_.dtype);
  const Tensor steps = call_.empty(header_.body.count, header_.step_dtype());
  reader_.read_entries(data_of<char>(values), data_of<char>(steps));
  return {values, steps};
}

Tensor describe_encoding(blob::Kind kind, int64_t dim, std::span<const int64_t> shape) {
  Tensor description =
      empty_on({DeviceKind::kCpu, -1}, Shape{2 + std::ssize(shape)}, Dtype::kInt64);
  auto* fields = data_of<int64_t>(description);
  fields[0] = kind == blob::Kind::kSparseRuns ? 1 : 0;
  fields[1] = dim;
  std::ranges::copy(shape, fields + 2);
  return description;
}

namespace {

Tensor compress_encoding(const Tensor& values, const Tensor& steps, const Shape& shape,
                         std::optional<int64_t> dim, bool sparse, bool checksum, int64_t level) {
  return dim ? compress_slices(values, steps, shape, *dim, sparse, checksum, level)
             : compress_entries(values, steps, shape, sparse, checksum, level);
}

// The tensor alone, or the values, the steps and the description of an encoding.
Tensors read_blob(Tensor bytes, int64_t max_bytes) {
  Call call(bytes, "blob");
  const blob::Snippet all = bytes_of_blob(call, bytes);
  const blob::Head head = blob::fetch_heads(call.backend().blobs, call, {&all, 1})[0];
  if (holds_slices(head)) return read_slices(call, bytes, head, max_bytes);
  OpenBlob blob(bytes, head);
  check_dense_size(blob.header(), max_bytes);
  Tensors parts = blob.read();
  if (parts.size() > 1) {
    parts.push_back(describe_encoding(blob.header().kind, -1, blob.header().shape));
  }
  return parts;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_compress(Tensor x, bool checksum, int level) -> Tensor");
  library.def(
      "_compress_entries(Tensor values, Tensor steps, SymInt[] shape, int? dim, bool sparse, "
      "bool checksum, int level) -> Tensor");
  library.def("_read_blob(Tensor blob, int max_bytes) -> Tensor[]");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_compress", RLE_BOX(&compress));
  library.impl("_compress_entries", RLE_BOX(&compress_encoding));
  library.impl("_read_blob", RLE_BOX(&read_blob));
}

}  // namespace rle::ops
