// The operators that tell where runs are.
#include <torch/csrc/stable/ops.h>

#include "core/errors.h"
#include "ops/segments/structure.h"

namespace rle::ops {
namespace {

// The begins and the ends, as two rows. Items lie end to end, or at `origins`.
Tensor list_bounds(const Tensor& steps, OptionalTensor count, OptionalTensor offsets, Shape sizes,
                   bool padded, bool sparse, OptionalTensor origins, bool check) {
  Call call(steps, "steps");
  const Structure structure(
      call, {Coding{sparse}, steps, std::move(count), std::move(offsets), std::move(sizes), padded},
      check);
  Structure::Placement placement;
  if (origins) {
    placement = {Origin::kGiven, read_integers(call, *origins, "origins", 1)};
    if (origins->numel() < structure.items().count) {
      refuse("origins must have an entry for each of the ", structure.items().count,
             " items, but has ", origins->numel());
    }
  }
  Tensor bounds = call.empty(Shape{2, steps.numel()}, Dtype::kInt64);
  placement.begins = data_of<int64_t>(bounds);
  placement.ends = placement.begins + steps.numel();
  structure.bounds(placement);
  return bounds;
}

// The starts or the ends within each item, checked and without the padding.
Tensor borders(const Tensor& lengths, OptionalTensor count, OptionalTensor offsets, Shape sizes,
               bool ends) {
  Call call(lengths, "lengths");
  const Structure structure(
      call, {Coding::kRuns, lengths, std::move(count), std::move(offsets), std::move(sizes)}, true);
  Tensor all = call.empty(lengths.numel(), Dtype::kInt64);
  Structure::Placement placement{.origin = Origin::kZero, .only_ends = ends};
  (ends ? placement.ends : placement.begins) = data_of<int64_t>(all);
  structure.bounds(placement);
  const int64_t live = structure.index().validation.count;
  if (live == lengths.numel()) return all;
  Tensor exact = call.empty(live, Dtype::kInt64);
  return torch::stable::copy_(exact, torch::stable::narrow(all, 0, 0, live));
}

Tensor boundaries(const Tensor& lengths, OptionalTensor count, OptionalTensor offsets,
                  Shape sizes) {
  Call call(lengths, "lengths");
  const Structure structure(
      call, {Coding::kRuns, lengths, std::move(count), std::move(offsets), std::move(sizes)}, true);
  const Validation& found = structure.index().validation;
  const Dtype dtype = structure.entries().steps.dtype;
  const int bits = 8 * width_of(dtype) - (dtype >= Dtype::kInt8 ? 1 : 0);
  if (bits < 63 && found.total >> bits != 0) {
    refuse("boundaries have the dtype of lengths, ", name_of(dtype), ", which cannot hold ",
           found.total, ": convert the lengths to int64");
  }
  Tensor result = call.empty(found.count + 1, dtype);
  call.map(
      found.count + 1,
      maps::ListBoundaries{structure.bounds({.origin = Origin::kAfterRuns, .only_ends = true}).ends,
                           column_of(result)});
  return result;
}

// For the items end to end: each element's run within its item, or its position within that run.
Tensor label_elements(const Tensor& lengths, OptionalTensor count, OptionalTensor offsets,
                      Shape sizes, bool positions, bool check) {
  Call call(lengths, "lengths");
  if (sizes.empty()) refuse("sizes must have an entry or more, but has none");
  const Structure structure(
      call, {Coding::kRuns, lengths, std::move(count), std::move(offsets), std::move(sizes)},
      check);
  int64_t* ranks = positions ? nullptr : call.scratch<int64_t>(lengths.numel());
  const Bounds bounds = structure.bounds({.ranks = ranks});
  const int64_t size = structure.items().elements;
  Tensor labels = call.empty(size, Dtype::kInt64);
  const auto kind = positions ? Labelling::Kind::kPosition : Labelling::Kind::kRank;
  call.backend().segments.label(call, {kind, bounds, ranks, 0, size, data_of<int64_t>(labels)});
  return labels;
}

// For flat indices into a decoded tensor, the numbers of their elements among the flat values.
Tensor find_elements(const Tensor& steps, OptionalTensor count, const Shape& shape, int64_t dim,
                     bool sparse, Tensor index, bool check) {
  Call call(steps, "values");
  const Column indices = read_integers(call, index, "index", 1);
  if (dim < 0 || dim >= std::ssize(shape)) {
    refuse("dim must be a dim of shape ", shape_text(shape), ", but got ", dim);
  }
  const int64_t elements = checked_numel(shape, "shape");
  const Structure structure(call, {Coding{sparse}, steps, std::move(count), {}, {shape[dim]}},
                            check);
  auto* fault = call.scratch<int64_t>(1);
  call.map(1, maps::Fill{fault, kNowhere});
  Tensor numbers = call.empty(index.numel(), Dtype::kInt64);
  call.map(index.numel(),
           maps::FindElements{structure.bounds(), indices, elements, shape[dim],
                              checked_numel(std::span(shape).subspan(dim + 1), "shape"),
                              data_of<int64_t>(numbers), fault});
  if (const int64_t bad = check ? call.fetch(fault) : kNowhere; bad != kNowhere) {
    refuse("index is out of range for ", elements, " elements, at its flat position ", bad);
  }
  return numbers;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_bounds(Tensor steps, Tensor? count, Tensor? offsets, SymInt[] sizes, bool padded, "
      "bool sparse, Tensor? origins, bool check) -> Tensor");
  library.def(
      "_borders(Tensor lengths, Tensor? count, Tensor? offsets, SymInt[] sizes, bool ends) "
      "-> Tensor");
  library.def(
      "_boundaries(Tensor lengths, Tensor? count, Tensor? offsets, SymInt[] sizes) -> Tensor");
  library.def(
      "_label(Tensor lengths, Tensor? count, Tensor? offsets, SymInt[] sizes, bool positions, "
      "bool check) -> Tensor");
  library.def(
      "_find(Tensor steps, Tensor? count, SymInt[] shape, int dim, bool sparse, Tensor index, "
      "bool check) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_bounds", RLE_BOX(&list_bounds));
  library.impl("_borders", RLE_BOX(&borders));
  library.impl("_boundaries", RLE_BOX(&boundaries));
  library.impl("_label", RLE_BOX(&label_elements));
  library.impl("_find", RLE_BOX(&find_elements));
}

}  // namespace rle::ops
