// The operators that write every element of a tensor.
#include "core/errors.h"
#include "ops/runs/encoding.h"

namespace rle::ops {
namespace {

Grouping grouping_with(const OptionalTensor& offsets) {
  return offsets ? Grouping::kStacked : Grouping::kSingle;
}

Tensor expand_into_new(Call& call, const Encoding& encoding, const EntryIndex& index,
                       const Items& items, std::span<const int64_t> shape) {
  Tensor out = call.empty(shape, encoding.dtype());
  const Operand dense{.data = static_cast<char*>(out.mutable_data_ptr()),
                      .layout = {1, {items.elements}, {1}}};
  call.backend().runs.expand(call, encoding.entries(), index, items, dense);
  return out;
}

Tensor decode_shaped(const Tensor& values, Tensor steps, const Shape& shape, OptionalTensor count,
                     const OptionalTensor& offsets, bool sparse, bool check) {
  Call call(values, "values");
  const Encoding encoding(call, Coding{sparse}, values, std::move(steps), std::move(count),
                          offsets);
  const ItemSizes sizes(shape, grouping_with(offsets), "shape");
  const EntryIndex index = encoding.index(sizes.items(), check);
  return expand_into_new(call, encoding, index, sizes.items(), shape);
}

Tensor decode(const Tensor& values, Tensor lengths, const Shape& shape) {
  return decode_shaped(values, std::move(lengths), shape, std::nullopt, std::nullopt, false, true);
}

Tensor decode_sparse(const Tensor& values, Tensor gaps, const Shape& shape, OptionalTensor count) {
  return decode_shaped(values, std::move(gaps), shape, std::move(count), std::nullopt, true, true);
}

// Without a shape, the result is 1-D and as long as the sum of the lengths, which is always
// checked.
Tensor decode_any(const Tensor& values, Tensor steps, const std::optional<Shape>& shape,
                  OptionalTensor count, const OptionalTensor& offsets, bool sparse, bool check) {
  if (shape) {
    return decode_shaped(values, std::move(steps), *shape, std::move(count), offsets, sparse,
                         check);
  }
  if (sparse || offsets) refuse("sparse runs and batches need a shape");
  Call call(values, "values");
  const Encoding encoding(call, Coding::kRuns, values, std::move(steps), std::move(count),
                          std::nullopt);
  const EntryIndex index = encoding.index_any_size();
  const int64_t size = index.validation.total;
  return expand_into_new(call, encoding, index, Items::uniform(1, size), {&size, 1});
}

// Schemas have no list of lists, so the shapes come concatenated, with the rank of each.
std::vector<Shape> split_shapes(const Shape& dims, const Shape& ranks) {
  std::vector<Shape> shapes;
  auto next = dims.begin();
  for (const int64_t rank : ranks) {
    if (rank < 0 || rank > dims.end() - next) break;
    shapes.emplace_back(next, next + rank);
    next += rank;
  }
  if (shapes.size() != ranks.size() || next != dims.end()) {
    refuse("ranks must be at least 0 and sum to the ", dims.size(), " dims, but got ",
           shape_text(ranks));
  }
  return shapes;
}

Tensors decode_list(const Tensor& values, Tensor steps, const Shape& dims, const Shape& ranks,
                    Tensor offsets, bool sparse, bool check) {
  Call call(values, "values");
  const Encoding encoding(call, Coding{sparse}, values, std::move(steps), std::nullopt,
                          std::move(offsets));
  const std::vector<Shape> shapes = split_shapes(dims, ranks);
  const ItemSizes sizes(shapes);
  const EntryIndex index = encoding.index(sizes.items(), check);
  Tensors outs;
  for (const Shape& shape : shapes) outs.push_back(call.empty(shape, encoding.dtype()));
  if (outs.empty()) return outs;
  const Dense dense(call, outs, Grouping::kListed, "out", Dense::Access::kWrite);
  call.backend().runs.expand(call, encoding.entries(), index, sizes.items(), dense.operand());
  return outs;
}

void decode_into(Tensor out, const Tensor& values, Tensor steps, OptionalTensor count,
                 const OptionalTensor& offsets, bool sparse, bool check) {
  Call call(values, "values");
  const Encoding encoding(call, Coding{sparse}, values, std::move(steps), std::move(count),
                          offsets);
  const Dense dense(call, {&out, 1}, grouping_with(offsets), "out", Dense::Access::kWrite);
  encoding.check_destination(dense, "out");
  const ItemSizes sizes(shape_of(out), grouping_with(offsets), "out");
  const EntryIndex index = encoding.index(sizes.items(), check);
  call.backend().runs.expand(call, encoding.entries(), index, sizes.items(), dense.operand());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("decode(Tensor values, Tensor lengths, SymInt[] shape) -> Tensor");
  library.def(
      "decode_sparse(Tensor values, Tensor gaps, SymInt[] shape, Tensor? count=None) -> Tensor");
  library.def(
      "_decode(Tensor values, Tensor steps, SymInt[]? shape, Tensor? count, Tensor? offsets, "
      "bool sparse, bool check) -> Tensor");
  library.def(
      "_decode_list(Tensor values, Tensor steps, SymInt[] dims, int[] ranks, Tensor offsets, "
      "bool sparse, bool check) -> Tensor[]");
  library.def(
      "_decode_into(Tensor(a!) out, Tensor values, Tensor steps, Tensor? count, Tensor? offsets, "
      "bool sparse, bool check) -> ()");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("decode", RLE_BOX(&decode));
  library.impl("decode_sparse", RLE_BOX(&decode_sparse));
  library.impl("_decode", RLE_BOX(&decode_any));
  library.impl("_decode_list", RLE_BOX(&decode_list));
  library.impl("_decode_into", RLE_BOX(&decode_into));
}

}  // namespace rle::ops
