// The operators that tell where runs are.
#include <torch/csrc/stable/ops.h>

#include "core/errors.h"
#include "ops/segments/indexed_steps.h"
#include "ops/segments/window.h"

namespace rle::ops {
namespace {

// The begins and the ends, as two rows. Items lie end to end, or at `origins`.
Tensor list_bounds(const Tensor& steps, OptionalTensor count, OptionalTensor offsets, Shape sizes,
                   bool padded, bool sparse, OptionalTensor origins, bool check) {
  Call call(steps, "steps");
  const IndexedSteps indexed(
      call, {Coding{sparse}, steps, std::move(count), std::move(offsets), std::move(sizes), padded},
      check);
  IndexedSteps::Placement placement;
  if (origins) {
    placement = {Origin::kGiven, read_integers(call, *origins, "origins", 1)};
    if (origins->numel() < indexed.items().count) {
      refuse("origins must have an entry for each of the ", indexed.items().count,
             " items, but has ", origins->numel());
    }
  }
  Tensor bounds = call.empty(Shape{2, steps.numel()}, Dtype::kInt64);
  placement.begins = data_of<int64_t>(bounds);
  placement.ends = placement.begins + steps.numel();
  indexed.bounds(placement);
  return bounds;
}

// In the order of BORDERS in rle/_runs/_encoding.py.
enum class Border : uint8_t { kStarts, kEnds, kBoundaries };

// The start or the end of each of the first `live` entries, within its item.
Tensor list_borders(Call& call, const IndexedSteps& indexed, bool ends, int64_t live) {
  Tensor all = call.empty(indexed.entries().capacity, Dtype::kInt64);
  IndexedSteps::Placement placement{.origin = Origin::kZero, .only_ends = ends};
  (ends ? placement.ends : placement.begins) = data_of<int64_t>(all);
  indexed.bounds(placement);
  if (live == all.numel()) return all;
  Tensor exact = call.empty(live, Dtype::kInt64);
  return torch::stable::copy_(exact, torch::stable::narrow(all, 0, 0, live));
}

// 0 and then the running sum of the lengths, in their dtype.
Tensor list_boundaries(Call& call, const IndexedSteps& indexed) {
  const Validation& validation = indexed.index().validation;
  const Dtype dtype = indexed.entries().steps.dtype;
  const int bits = 8 * width_of(dtype) - (dtype >= Dtype::kInt8 ? 1 : 0);
  if (bits < 63 && validation.total >> bits != 0) {
    refuse("boundaries have the dtype of lengths, ", name_of(dtype), ", which cannot hold ",
           validation.total, ": convert the lengths to int64");
  }
  Tensor result = call.empty(validation.count + 1, dtype);
  call.map(
      validation.count + 1,
      maps::ListBoundaries{indexed.bounds({.origin = Origin::kAfterRuns, .only_ends = true}).ends,
                           column_of(result)});
  return result;
}

// Checks the entries, and leaves out the padding. The starts of sparse runs are the indices of
// their kept elements. Waits once, unless it must drop empty gaps.
Tensor borders(Tensor steps, const OptionalTensor& count, const OptionalTensor& offsets,
               const Shape& sizes, bool sparse, int64_t code) {
  if (code < 0 || code > static_cast<int64_t>(Border::kBoundaries))
    refuse("border is unknown: ", code);
  const auto border = static_cast<Border>(code);
  if (sparse && (border != Border::kStarts || offsets || sizes.size() != 1)) {
    refuse("sparse runs have only starts, and only for one item");
  }
  Call call(steps, "steps");
  if (sparse) {
    // Torch trusts the indices of a COO tensor, so a copy is checked. See Note [Raced inputs].
    read_integers(call, steps, "gaps", 1);
    steps = call.copy_of(steps, "gaps");
  }
  const IndexedSteps indexed(call, {Coding{sparse}, steps, count, offsets, sizes}, true);
  const Validation& validation = indexed.index().validation;
  if (border == Border::kBoundaries) return list_boundaries(call, indexed);
  if (!(sparse && validation.has_empty_gaps)) {
    return list_borders(call, indexed, border == Border::kEnds, validation.count);
  }
  const Tensor live = torch::stable::narrow(steps, 0, 0, validation.count);
  const Tensor gaps = std::get<1>(window(live, live, {}, {}, sizes, 0, true, 0, sizes[0], true));
  const IndexedSteps kept(call, {Coding::kSparse, gaps, {}, {}, sizes}, false);
  return list_borders(call, kept, false, gaps.numel());
}

// For the items end to end: each element's run within its item, or its position within that run.
Tensor label_elements(const Tensor& lengths, OptionalTensor count, OptionalTensor offsets,
                      Shape sizes, bool positions, bool check) {
  Call call(lengths, "lengths");
  if (sizes.empty()) refuse("sizes must have an entry or more, but has none");
  const IndexedSteps indexed(
      call, {Coding::kRuns, lengths, std::move(count), std::move(offsets), std::move(sizes)},
      check);
  int64_t* ranks = positions ? nullptr : call.scratch<int64_t>(lengths.numel());
  const Bounds bounds = indexed.bounds({.ranks = ranks});
  const int64_t size = indexed.items().elements;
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
  const IndexedSteps indexed(call, {Coding{sparse}, steps, std::move(count), {}, {shape[dim]}},
                             check);
  auto* fault = call.scratch<int64_t>(1);
  call.map(1, maps::Fill{fault, kNowhere});
  Tensor numbers = call.empty(index.numel(), Dtype::kInt64);
  call.map(index.numel(),
           maps::FindElements{indexed.bounds(), indices, elements, shape[dim],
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
      "_borders(Tensor steps, Tensor? count, Tensor? offsets, SymInt[] sizes, bool sparse, "
      "int border) -> Tensor");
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
  library.impl("_label", RLE_BOX(&label_elements));
  library.impl("_find", RLE_BOX(&find_elements));
}

}  // namespace rle::ops
