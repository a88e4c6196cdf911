// The operators that encode elements.
#include "core/errors.h"
#include "ops/runs/encoder.h"
#include "ops/runs/encoding.h"
#include "ops/runs/ragged.h"

namespace rle::ops {
namespace {

std::tuple<Tensor, Tensor> encode(Tensor x, bool wide) {
  return encode_elements({Coding::kRuns, Grouping::kSingle, {&x, 1}}, {wide}).pair();
}

std::tuple<Tensor, Tensor> encode_sparse(Tensor x, OptionalTensor mask, OptionalTensor threshold,
                                         OptionalTensor reference, bool exact, bool wide) {
  return encode_elements(
             Request::single(Coding::kSparse, x, mask, std::move(threshold), reference, exact),
             {wide})
      .pair();
}

std::tuple<Tensor, Tensor, Tensor, Tensor> encode_batch(
    Tensors xs, bool sparse, Tensors masks, OptionalTensor threshold, Tensors references,
    bool exact, bool wide, bool stacked, std::optional<int64_t> capacity, bool check) {
  const Grouping grouping = grouping_of(xs, stacked, "xs");
  const Encoded encoded = encode_elements(
      {Coding{sparse}, grouping, xs, masks, references, std::move(threshold), exact},
      {wide, capacity, check, /*batched=*/true, /*counted=*/true});
  return {encoded.values, encoded.steps, unwrapped(encoded.offsets), unwrapped(encoded.count)};
}

// With `starts`, x is jagged along dim 0. Otherwise its items lie along dim 0, and are padded along
// dim 1. The last result has the rows of each item.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> encode_ragged(
    Tensor x, OptionalTensor starts, OptionalTensor lengths, bool sparse, OptionalTensor mask,
    OptionalTensor threshold, OptionalTensor reference, bool exact, bool wide,
    std::optional<int64_t> capacity, bool check) {
  Request request =
      Request::single(Coding{sparse}, x, mask, std::move(threshold), reference, exact);
  request.grouping = Grouping::kStacked;
  Call call(x, "xs");
  const EncodeInputs inputs(call, request);
  const auto shape = shape_of(x);
  const size_t leading = starts ? 1 : 2;
  if (shape.size() < leading) {
    refuse("xs must have a dim for its items and one for their lengths, but got shape ",
           shape_text(shape));
  }
  RaggedRows rows{shape[0], checked_numel(shape.first(leading), "xs"), {}, shape[leading - 1], {}};
  if (starts) {
    rows.offsets = read_integers(call, *starts, "starts", 1);
    rows.items = max_of<int64_t>(starts->numel() - 1, 0);
  }
  if (lengths) {
    rows.lengths = read_integers(call, *lengths, "lengths", 1);
    if (lengths->numel() != rows.items) {
      refuse("lengths must have an entry for each of the ", rows.items, " items, but has ",
             lengths->numel());
    }
  }
  const int64_t row_size = checked_numel(shape.subspan(leading), "xs");
  const Sizing sizing{wide, capacity, check, /*batched=*/true, /*counted=*/true};
  sizing.require_room(request.coding, rows.even * row_size);
  const Tensor sizes = call.empty(rows.items, Dtype::kInt64);
  const RaggedItems ragged(call, rows, row_size, data_of<int64_t>(sizes));
  const Encoded encoded = run_encoder(call, ragged.in(inputs.task({})), inputs.dtype(), sizing,
                                      [&](const Marks& marks) { ragged.check(marks.ragged); });
  return {encoded.values, encoded.steps, unwrapped(encoded.offsets), unwrapped(encoded.count),
          sizes};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("encode(Tensor x, *, bool wide=False) -> (Tensor values, Tensor lengths)");
  library.def(
      "encode_sparse(Tensor x, Tensor? mask=None, *, Tensor? threshold=None, "
      "Tensor? reference=None, bool exact=False, bool wide=False) -> (Tensor values, Tensor gaps)");
  library.def(
      "_encode_batch(Tensor[] xs, bool sparse, Tensor[] masks, Tensor? threshold, "
      "Tensor[] references, bool exact, bool wide, bool stacked, SymInt? capacity, bool check) "
      "-> (Tensor values, Tensor steps, Tensor offsets, Tensor count)");
  library.def(
      "_encode_ragged(Tensor x, Tensor? starts, Tensor? lengths, bool sparse, Tensor? mask, "
      "Tensor? threshold, Tensor? reference, bool exact, bool wide, SymInt? capacity, bool check) "
      "-> (Tensor values, Tensor steps, Tensor offsets, Tensor count, Tensor sizes)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("encode", RLE_BOX(&encode));
  library.impl("encode_sparse", RLE_BOX(&encode_sparse));
  library.impl("_encode_batch", RLE_BOX(&encode_batch));
  library.impl("_encode_ragged", RLE_BOX(&encode_ragged));
}

}  // namespace rle::ops
