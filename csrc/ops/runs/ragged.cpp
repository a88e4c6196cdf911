#include "ops/runs/ragged.h"

#include "core/errors.h"

namespace rle::ops {

RaggedItems::RaggedItems(Call& call, const RaggedRows& given, int64_t row_size, int64_t* used_rows)
    : tables_{given, row_size, nullptr, nullptr, used_rows}, items_(Items::uniform(0, 0)) {
  check_item_count(given.items, "xs");
  if (given.items == 0) return;
  tables_.starts = call.scratch<int64_t>(given.items + 1);
  tables_.ends = call.scratch<int64_t>(given.items);
  const int64_t granule = given.offsets.data != nullptr ? row_size : given.even * row_size;
  items_ = {given.items, given.rows * row_size, granule, tables_.starts, tables_.ends};
}

EncodeTask RaggedItems::in(EncodeTask task) const {
  task.items = items_;
  task.ragged = items_.count > 0 ? &tables_ : nullptr;
  return task;
}

void RaggedItems::check(const RaggedFaults& faults) const {
  const RaggedRows& given = tables_.given;
  if (const int64_t item = faults.offset; item != kNowhere) {
    refuse("the offsets of xs must rise from 0 to at most its ", given.rows,
           " rows, but those of item ", item, " do not");
  }
  if (faults.length == kNowhere) return;
  if (given.offsets.data != nullptr) {
    refuse("the lengths of xs must fit between its offsets, but that of item ", faults.length,
           " does not");
  }
  refuse("lengths must be from 0 to the padded length, ", given.even, ", but lengths[",
         faults.length, "] is not");
}

}  // namespace rle::ops
