// The operators that turn runs into runs. Each flags what it keeps, picks that with the shared
// pipeline, and writes the new entries. Results come with the numbers of the old entries behind
// them, which derivatives need.
#include "core/errors.h"
#include "ops/runs/ragged.h"
#include "ops/segments/indexed_steps.h"
#include "ops/segments/sliced.h"
#include "ops/segments/window.h"

namespace rle::ops {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

Tensor pick_numbers(Call& call, uint8_t* flags, int64_t count) {
  return pick(call, flags, count, Coding::kRuns, {count > INT32_MAX}).values;
}

// The range of places that a result covers.
class Range {
 public:
  Range(Coding coding, int64_t begin, int64_t end, bool wide)
      : coding_(coding), begin_(begin), end_(end), sizing_{wide} {
    sizing_.require_room(coding, end - begin);
  }

  // Gives the steps of new entries that end where the numbered ones do.
  Tensor steps(Call& call, const int64_t* ends, const Tensor& numbers) const {
    Tensor result = call.empty(numbers.numel(), sizing_.step_dtype());
    call.map(numbers.numel(), maps::StepsBetween{ends, data_of<int64_t>(numbers), begin_, end_,
                                                 coding_, column_of(result)});
    return result;
  }

 private:
  Coding coding_;
  int64_t begin_;
  int64_t end_;
  Sizing sizing_;
};

// Cuts two encodings of one size at each other's borders. Gives the steps of the pieces, and the
// numbers of the entries that cover them.
Triple cut(const Tensor& a, OptionalTensor a_count, Tensor b, OptionalTensor b_count, int64_t size,
           bool sparse, bool wide) {
  Call call(a, "the first encoding");
  const Coding coding{sparse};
  const IndexedSteps first(call, {coding, a, std::move(a_count), {}, {size}}, true);
  const IndexedSteps second(call, {coding, std::move(b), std::move(b_count), {}, {size}}, true);
  const Range range(coding, 0, size, wide);
  const int64_t count = first.index().validation.count + second.index().validation.count;
  const maps::MergeEnds merged{call.device().kind == DeviceKind::kCpu ? 64 : 8,
                               first.live_bounds(),
                               second.live_bounds(),
                               call.scratch<int64_t>(count),
                               call.scratch<int64_t>(count),
                               call.scratch<uint8_t>(count)};
  call.map(merged.tasks(), merged);
  const Tensor numbers = pick_numbers(call, merged.flags, count);
  const Tensor of_a = call.empty(numbers.numel(), Dtype::kInt64);
  const Tensor of_b = call.empty(numbers.numel(), Dtype::kInt64);
  call.map(numbers.numel(), maps::NumberPieces{merged, data_of<int64_t>(numbers),
                                               data_of<int64_t>(of_a), data_of<int64_t>(of_b)});
  return {range.steps(call, merged.ends, numbers), of_a, of_b};
}

// Joins neighbours with equal values, among runs that `window` or `cut` gave. The last result tells
// how many runs each new one joins.
Triple merge_runs(const Tensor& values, const Tensor& lengths, int64_t dim, int64_t size,
                  bool wide) {
  Call call(values, "values");
  const Sliced sliced(call, values, dim, "values");
  const IndexedSteps indexed(call, {Coding::kRuns, lengths, {}, {}, {size}}, false);
  sliced.require_count(lengths.numel(), "lengths");
  const Range range(Coding::kRuns, 0, size, wide);
  const Encoded groups =
      pick(call, flag_run_ends(call, sliced), sliced.count(), Coding::kRuns, {/*wide=*/true});
  return {gather(call, sliced, data_of<int64_t>(groups.values), groups.steps.numel(), true),
          range.steps(call, indexed.bounds({.only_ends = true}).ends, groups.values), groups.steps};
}

// The runs whose flag is set. Gives values, lengths, numbers, offsets, the count, and the size of
// each item.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> select_runs(
    const Tensor& values, const Tensor& lengths, OptionalTensor count, OptionalTensor offsets,
    Shape sizes, int64_t dim, Tensor keep, std::optional<int64_t> capacity, bool check) {
  Call call(values, "values");
  const Sliced sliced(call, values, dim, "values");
  const Dense flags(call, {&keep, 1}, Grouping::kSingle, "keep", Dense::Access::kRead);
  const int64_t runs = lengths.numel();
  sliced.require_count(runs, "lengths");
  if (flags.dtype() != Dtype::kBool || keep.dim() != 1 || keep.numel() != runs) {
    refuse("keep must have a bool for each of the ", runs, " entries, but got ",
           name_of(flags.dtype()), " of shape ", shape_text(shape_of(keep)));
  }
  const Sizing sizing{runs > INT32_MAX, capacity, check, /*batched=*/true, /*counted=*/true};
  sizing.require_room(Coding::kRuns, runs);
  const bool batched = offsets.has_value();
  IndexedSteps indexed(
      call, {Coding::kRuns, lengths, std::move(count), std::move(offsets), std::move(sizes)});
  if (check) indexed.start_check();

  // The entries are themselves ragged items, which leaves out the padding.
  const int64_t items = indexed.items().count;
  const Entries& entries = indexed.entries();
  const RaggedItems ragged(
      call, {items, runs, entries.offsets, runs, batched ? Column{} : entries.count}, 1, nullptr);
  const EncodeTask all = picking(flags.operand(), runs, Coding::kRuns);
  const bool is_whole = !batched && entries.count.data == nullptr;
  const Encoded picked = run_encoder(call, is_whole ? all : ragged.in(all), Dtype::kInt64, sizing,
                                     [&](const Marks& /*marks*/) { indexed.finish_check(); });

  const int64_t* numbers = data_of<int64_t>(picked.values);
  const int64_t kept = picked.values.numel();
  const Tensor kept_lengths = call.empty(kept, entries.steps.dtype);
  maps::KeepEntries keeping{{numbers, runs}, entries.steps, column_of(kept_lengths)};
  const bool are_scalars = values.dim() == 1 && width_of(sliced.dtype()) <= 8;
  const Tensor kept_values =
      are_scalars ? call.empty(kept, sliced.dtype()) : gather(call, sliced, numbers, kept);
  if (are_scalars) {
    keeping.values = {sliced.slices().data, sliced.slices().stride, sliced.dtype()};
    keeping.kept_values = column_of(kept_values);
  }
  call.map(kept, keeping);

  const Sliced item_sizes(call, call.empty(items, Dtype::kInt64), 0, "sizes");
  auto* starts = data_of<int64_t>(unwrapped(picked.offsets));
  if (items > 0) {
    call.backend().segments.reduce(call, {ReduceOp::kSum,
                                          entries.steps.dtype,
                                          Sliced(call, kept_lengths, 0, "lengths").slices(),
                                          item_sizes.slices(),
                                          {starts, starts + 1, items}});
  }
  return {kept_values,
          kept_lengths,
          picked.values,
          unwrapped(picked.offsets),
          unwrapped(picked.count),
          item_sizes.tensor()};
}

}  // namespace

Triple window(const Tensor& values, Tensor steps, OptionalTensor count, OptionalTensor offsets,
              Shape sizes, int64_t dim, bool sparse, int64_t begin, int64_t end, bool wide) {
  Call call(values, "values");
  const Sliced sliced(call, values, dim, "values");
  const Coding coding{sparse};
  const IndexedSteps indexed(
      call, {coding, std::move(steps), std::move(count), std::move(offsets), std::move(sizes)},
      true);
  sliced.require_count(indexed.entries().capacity, sparse ? "gaps" : "lengths");
  if (begin < 0 || end < begin || end > indexed.items().elements) {
    refuse("the range from ", begin, " to ", end, " must lie within the size, ",
           indexed.items().elements);
  }
  const Range range(coding, begin, end, wide);
  const Bounds bounds = indexed.live_bounds();
  auto* flags = call.scratch<uint8_t>(bounds.count);
  call.map(bounds.count, maps::FlagWindow{bounds, begin, end, flags});
  const Tensor numbers = pick_numbers(call, flags, bounds.count);
  return {gather(call, sliced, data_of<int64_t>(numbers), numbers.numel()),
          range.steps(call, bounds.ends, numbers), numbers};
}

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_window(Tensor values, Tensor steps, Tensor? count, Tensor? offsets, SymInt[] sizes, "
      "int dim, bool sparse, SymInt begin, SymInt end, bool wide) "
      "-> (Tensor values, Tensor steps, Tensor numbers)");
  library.def(
      "_cut(Tensor a, Tensor? a_count, Tensor b, Tensor? b_count, SymInt size, bool sparse, "
      "bool wide) -> (Tensor steps, Tensor of_a, Tensor of_b)");
  library.def(
      "_merge(Tensor values, Tensor lengths, int dim, SymInt size, bool wide) "
      "-> (Tensor values, Tensor lengths, Tensor groups)");
  library.def(
      "_select(Tensor values, Tensor lengths, Tensor? count, Tensor? offsets, SymInt[] sizes, "
      "int dim, Tensor keep, SymInt? capacity, bool check) -> (Tensor values, Tensor lengths, "
      "Tensor numbers, Tensor offsets, Tensor count, Tensor sizes)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_window", RLE_BOX(&window));
  library.impl("_cut", RLE_BOX(&cut));
  library.impl("_merge", RLE_BOX(&merge_runs));
  library.impl("_select", RLE_BOX(&select_runs));
}

}  // namespace rle::ops
