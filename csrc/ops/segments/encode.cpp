// The operators that encode runs of slices, or with a capacity those of slices or elements.
#include "core/errors.h"
#include "ops/segments/sliced.h"
#include "ops/topk.h"

namespace rle::ops {
namespace {

void flag_top_slices(Call& call, const Sliced& x, int64_t k, uint8_t* flags) {
  const int64_t* positions = find_top(call, x.tensor(), k);
  const int64_t inner = checked_numel(shape_of(x.tensor()).subspan(x.dim() + 1), "x");
  call.map(k, maps::FlagSlicesAt{positions, x.count(), inner, flags});
}

// The magnitude limit of a threshold, on the device. Checking one that is there takes a wait.
const int64_t* read_limit(Call& call, const Selector& selector, bool check) {
  auto* numbers = call.scratch<int64_t>(2);
  call.map(1, maps::ReadThreshold{selector, numbers});
  if (check && selector.threshold.on_device != nullptr) {
    check_threshold(same_bits<double>(call.fetch(numbers + 1)));
  }
  return numbers;
}

void flag_kept_slices(Call& call, const Request& request, const Selector& selector, int64_t dim,
                      bool check, uint8_t* flags) {
  const auto slices_of = [&](std::span<Tensor> operands, const char* name) {
    return Sliced(call, operands.empty() ? request.xs[0] : operands[0], dim, name).slices();
  };
  const Slices tested = slices_of(request.masks, "mask");
  SliceTest test{selector.predicate,
                 tested,
                 request.references.empty() ? tested : slices_of(request.references, "reference"),
                 selector.bits,
                 request.threshold ? read_limit(call, selector, check) : nullptr,
                 flags};
  if (tested.count == 0 || tested.size == 0) return;
  test.widen();
  call.backend().segments.test(call, test);
}

Encoded encode_along(Request request, int64_t dim, std::optional<int64_t> topk,
                     const Sizing& sizing) {
  Call call(request.xs[0], "x");
  request.topk = topk.has_value();
  const EncodeInputs inputs(call, request);
  const Sliced x(call, request.xs[0], dim, "x");
  sizing.require_room(request.coding, x.count());
  uint8_t* flags = nullptr;
  if (request.coding == Coding::kRuns) {
    flags = flag_run_ends(call, x);
  } else {
    flags = call.scratch<uint8_t>(x.count());
    call.backend().maps.fill(call, flags, 0, x.count());
    if (topk) {
      flag_top_slices(call, x, *topk, flags);
    } else {
      flag_kept_slices(call, request, inputs.selector(), dim, sizing.check || !sizing.capacity,
                       flags);
    }
  }
  Encoded encoded = pick(call, flags, x.count(), request.coding, sizing);
  encoded.values =
      gather(call, x, data_of<int64_t>(encoded.values), encoded.steps.numel(), /*encodes=*/true);
  return encoded;
}

std::tuple<Tensor, Tensor> encode_slices(Tensor x, int64_t dim, bool wide) {
  return encode_along({Coding::kRuns, Grouping::kSingle, {&x, 1}}, dim, {}, {wide}).pair();
}

std::tuple<Tensor, Tensor> encode_sparse_slices(Tensor x, int64_t dim, OptionalTensor mask,
                                                OptionalTensor threshold, OptionalTensor reference,
                                                bool exact, std::optional<int64_t> topk,
                                                bool wide) {
  const Request request =
      Request::single(Coding::kSparse, x, mask, std::move(threshold), reference, exact);
  return encode_along(request, dim, topk, {wide}).pair();
}

std::tuple<Tensor, Tensor, Tensor> encode_fixed(Tensor x, std::optional<int64_t> dim, bool sparse,
                                                OptionalTensor mask, OptionalTensor threshold,
                                                OptionalTensor reference, bool exact,
                                                std::optional<int64_t> topk, bool wide,
                                                int64_t capacity, bool check) {
  if (topk && (!sparse || mask || threshold || reference || exact)) {
    refuse("topk must be the only selector, of sparse runs");
  }
  const Request request =
      Request::single(Coding{sparse}, x, mask, std::move(threshold), reference, exact);
  const Sizing sizing{wide, capacity, check};
  const Encoded encoded = dim    ? encode_along(request, *dim, topk, sizing)
                          : topk ? encode_top(x, *topk, sizing)
                                 : encode_elements(request, sizing);
  return {encoded.values, encoded.steps, unwrapped(encoded.count)};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "encode_slices(Tensor x, int dim, *, bool wide=False) -> (Tensor values, Tensor lengths)");
  library.def(
      "encode_sparse_slices(Tensor x, int dim, Tensor? mask=None, *, Tensor? threshold=None, "
      "Tensor? reference=None, bool exact=False, SymInt? topk=None, bool wide=False) "
      "-> (Tensor values, Tensor gaps)");
  library.def(
      "_encode_fixed(Tensor x, int? dim, bool sparse, Tensor? mask, Tensor? threshold, "
      "Tensor? reference, bool exact, SymInt? topk, bool wide, SymInt capacity, bool check) "
      "-> (Tensor values, Tensor steps, Tensor count)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("encode_slices", RLE_BOX(&encode_slices));
  library.impl("encode_sparse_slices", RLE_BOX(&encode_sparse_slices));
  library.impl("_encode_fixed", RLE_BOX(&encode_fixed));
}

}  // namespace rle::ops
