#include "ops/runs/encoding.h"

#include "core/errors.h"
#include "core/overlap.h"

namespace rle::ops {
namespace {

Column read_column(const Call& call, Tensor& tensor, const char* name, int64_t rank) {
  char* data = const_cast<char*>(call.read(tensor, name));
  if (tensor.dim() != rank) {
    refuse(name, " must be ", rank == 0 ? "0-dim" : "1-D", ", but got shape ",
           shape_text(shape_of(tensor)));
  }
  return {data, tensor.numel() > 1 ? tensor.stride(0) : 1, dtype_of(tensor, name)};
}

}  // namespace

Column read_integers(const Call& call, Tensor& tensor, const char* name, int64_t rank) {
  const Column column = read_column(call, tensor, name, rank);
  if (!is_integer(column.dtype)) {
    refuse(name, " must have an integer dtype, but got ", name_of(column.dtype));
  }
  return column;
}

Encoding::Encoding(Call& call, Coding coding, Tensor values, Tensor steps, OptionalTensor count,
                   OptionalTensor offsets)
    : call_(call),
      values_(std::move(values)),
      steps_(std::move(steps)),
      count_(std::move(count)),
      offsets_(std::move(offsets)),
      entries_{coding, values_.numel(), {}, {}, {}, {}} {
  entries_.values = read_column(call, values_, "values", 1);
  entries_.steps = read_integers(call, steps_, steps_name(), 1);
  if (steps_.numel() != values_.numel()) {
    refuse("values and ", steps_name(), " must be equally long, but got ", values_.numel(), " and ",
           steps_.numel());
  }
  if (count_) entries_.count = read_integers(call, *count_, "count", 0);
  if (offsets_) entries_.offsets = read_integers(call, *offsets_, "offsets", 1);
}

EntryIndex Encoding::index(const Items& items, bool check) const {
  EntryIndex index = start_index(items, check);
  if (check) finish_check(index, items);
  return index;
}

EntryIndex Encoding::start_index(const Items& items, bool check) const {
  if (offsets_ && offsets_->numel() != items.count + 1) {
    refuse("offsets must have ", items.count + 1, " entries for ", items.count, " items, but has ",
           offsets_->numel());
  }
  return call_.backend().runs.index(call_, entries_, items, check);
}

void Encoding::finish_check(EntryIndex& index, const Items& items) const {
  check_entries(index);
  check_fit(index.validation, items);
}

EntryIndex Encoding::index_any_size() const {
  EntryIndex index = call_.backend().runs.index(call_, entries_, Items{}, true);
  check_entries(index);
  return index;
}

void Encoding::check_entries(EntryIndex& index) const {
  if (index.fetch) index.validation = std::exchange(index.fetch, nullptr)();
  const Validation& validation = index.validation;
  if (validation.count < 0) refuse("count must be at least 0, but got ", validation.count);
  if (validation.count > entries_.capacity) {
    refuse("the encoding is cut off: its count is ", validation.count, ", but it has room for ",
           entries_.capacity, " entries. Encode with that capacity, or pass check=False to read ",
           "what is missing as zero");
  }
  if (validation.negative_entry != kNowhere) {
    const char* rule = entries_.coding == Coding::kRuns ? "negative" : "below -1, which pads";
    refuse(steps_name(), " must not be ", rule, ", but ", steps_name(), "[",
           validation.negative_entry, "] is");
  }
  if (validation.total == kInt64Max) refuse("the sum of ", steps_name(), " overflows int64");
}

void Encoding::check_fit(const Validation& validation, const Items& items) const {
  if (validation.bad_offset != kNowhere) {
    refuse("offsets must rise from 0 to the number of entries, ", validation.count,
           ", but offsets[", validation.bad_offset, "] does not");
  }
  if (validation.bad_item == kNowhere) return;
  const std::string whose = offsets_ ? concat(" of item ", validation.bad_item) : "";
  const int64_t size = items.size(validation.bad_item);
  if (entries_.coding == Coding::kRuns && items.padded) {
    refuse("lengths", whose, " must sum to at most the padded size, ", size, ", but sum to ",
           validation.bad_item_span);
  }
  if (entries_.coding == Coding::kRuns) {
    refuse("lengths", whose, " must sum to the number of elements, ", size, ", but sum to ",
           validation.bad_item_span);
  }
  refuse("gaps", whose, " must stay within the shape's ", size, " elements, but reach position ",
         validation.bad_item_span - 1);
}

void Encoding::check_destination(const Dense& destination, const char* name) const {
  if (destination.dtype() != dtype()) {
    refuse(name, " must have the dtype of values, ", name_of(dtype()), ", but got ",
           name_of(destination.dtype()));
  }
  const Footprint written{destination.operand().data, destination.operand().layout,
                          width_of(dtype())};
  const auto require_apart = [&](const Tensor& tensor, const Column& column, const char* input) {
    if (overlap(written, {column.data, layout_of(tensor), width_of(column.dtype)})) {
      refuse(name, " must not overlap ", input, " in memory");
    }
  };
  require_apart(values_, entries_.values, "values");
  require_apart(steps_, entries_.steps, steps_name());
  if (count_) require_apart(*count_, entries_.count, "count");
  if (offsets_) require_apart(*offsets_, entries_.offsets, "offsets");
}

}  // namespace rle::ops
