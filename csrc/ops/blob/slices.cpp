#include "ops/blob/slices.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <cstring>

#include "ops/blob/tensors.h"
#include "ops/segments/window.h"

namespace rle::ops {
namespace {

constexpr uint32_t kSlicesMagic = 0x534C5289;  // "\x89RLS"
constexpr uint32_t kSlicesVersion = 1;

// Empty slices take no bytes, so `max_bytes` cannot bound their steps. A reader decodes the steps
// of this many from version 2 in any case. Those of more are written in version 1, whose size
// bounds them.
constexpr int64_t kEmptySlices = int64_t{1} << 20;

struct SlicesHead {
  uint32_t magic;
  uint32_t version;
  uint32_t dim;
  uint32_t flipped_dim;
  int64_t steps_bytes;
};
constexpr int64_t kSlicesHeadBytes = sizeof(SlicesHead);

SlicesHead slices_head(const blob::Head& head) {
  SlicesHead fields{};
  std::memcpy(&fields, head.start, sizeof(fields));
  return fields;
}

SlicesHead checked_head(const blob::Head& head, int64_t size) {
  if (size < kSlicesHeadBytes) {
    refuse("blob is cut short: its ", size, " bytes end within the header");
  }
  const SlicesHead fields = slices_head(head);
  if (fields.version != kSlicesVersion) {
    refuse("blob holds slices in version ", fields.version, ", but this rle reads ",
           kSlicesVersion);
  }
  if (fields.dim != ~fields.flipped_dim || fields.steps_bytes < 0 ||
      fields.steps_bytes > size - kSlicesHeadBytes) {
    refuse("blob is cut short or damaged: its dim or its first length is invalid");
  }
  return fields;
}

}  // namespace

Tensor compress_slices(Tensor values, Tensor steps, const Shape& shape, int64_t dim, bool sparse,
                       bool checksum, int64_t level) {
  if (dim < 0 || dim >= std::ssize(shape)) {
    refuse("dim must be a dim of shape ", shape_text(shape), ", but got ", dim);
  }
  Call call(values, "values");
  const int64_t size = shape[dim];
  if (sparse) {  // The format has no code for a gap of -1, so those slices are dropped.
    std::tie(values, steps, std::ignore) =
        window(values, steps, {}, {}, {size}, dim, true, 0, size, size > INT32_MAX);
  }
  const Tensor zeros = call.empty(steps.numel(), Dtype::kUInt8);
  call.backend().maps.fill(call, data_of<char>(zeros), 0, zeros.numel());
  const bool is_unbounded = size > kEmptySlices && std::ranges::count(shape, 0) > 0;
  const Tensor parts[] = {
      compress_entries(zeros, steps, {size}, sparse, checksum, is_unbounded ? 0 : level),
      compress(values, checksum, level)};

  Tensor blob = call.empty(kSlicesHeadBytes + parts[0].numel() + parts[1].numel(), Dtype::kUInt8);
  const SlicesHead head{kSlicesMagic, kSlicesVersion, static_cast<uint32_t>(dim),
                        ~static_cast<uint32_t>(dim), parts[0].numel()};
  const blob::Snippet start{data_of<char>(blob), kSlicesHeadBytes};
  call.backend().blobs.store(call, {&start, 1},
                             {reinterpret_cast<const char*>(&head), sizeof(head)});
  int64_t offset = kSlicesHeadBytes;
  for (const Tensor& part : parts) {
    Tensor place = torch::stable::narrow(blob, 0, offset, part.numel());
    torch::stable::copy_(place, part);
    offset += part.numel();
  }
  return blob;
}

bool holds_slices(const blob::Head& head) { return slices_head(head).magic == kSlicesMagic; }

Tensors read_slices(Call& call, Tensor& bytes, const blob::Head& head, int64_t max_bytes) {
  const SlicesHead fields = checked_head(head, bytes.numel());
  const int64_t border = kSlicesHeadBytes + fields.steps_bytes;
  Tensor first = torch::stable::narrow(bytes, 0, kSlicesHeadBytes, fields.steps_bytes);
  Tensor second = torch::stable::narrow(bytes, 0, border, bytes.numel() - border);
  const blob::Snippet both[] = {bytes_of_blob(call, first), bytes_of_blob(call, second)};
  const std::vector<blob::Head> heads = blob::fetch_heads(call.backend().blobs, call, both);
  OpenBlob steps(first, heads[0]);
  OpenBlob values(second, heads[1]);
  check_dense_size(values.header(), max_bytes);
  if (steps.header().kind == blob::Kind::kTensor || values.header().kind != blob::Kind::kTensor ||
      steps.header().shape.size() != 1 || fields.dim >= values.header().shape.size()) {
    refuse("blob is malformed: its parts are not steps and values along its dim");
  }

  Shape shape = values.header().shape;
  const int64_t slices = std::exchange(shape[fields.dim], steps.header().shape[0]);
  blob::check_dense_size({.dtype = values.header().dtype,
                          .shape = shape,
                          .elements = checked_numel(shape, "the blob's shape")},
                         max_bytes);
  // Version 1 stores each step, so its own size bounds them. Version 2 may hold far more.
  if (steps.header().body.version != 1) {
    check_dense_size(steps.header(), max_of(max_bytes, kEmptySlices));
  }
  if (steps.header().body.count != slices) {
    refuse("blob is malformed: it has ", steps.header().body.count, " steps for ", slices,
           " values");
  }
  const Tensor decoded_steps = steps.read()[1];
  return {values.read()[0], decoded_steps,
          describe_encoding(steps.header().kind, fields.dim, shape)};
}

}  // namespace rle::ops
