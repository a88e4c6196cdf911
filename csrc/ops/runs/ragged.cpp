#include "ops/runs/ragged.h"

#include "core/errors.h"

namespace rle::ops {

RaggedItems::RaggedItems(Call& call, const RaggedRows& rows, int64_t row_size, int64_t* used_rows)
    : tables_{rows, row_size, nullptr, nullptr, used_rows}, items_(Items::uniform(0, 0)) {
  check_item_count(rows.items, "xs");
  if (rows.items == 0) return;
  tables_.starts = call.scratch<int64_t>(rows.items + 1);
  tables_.ends = call.scratch<int64_t>(rows.items);
  const int64_t granule = rows.offsets.data != nullptr ? row_size : rows.even * row_size;
  items_ = {rows.items, rows.rows * row_size, granule, tables_.starts, tables_.ends};
}

EncodeTask RaggedItems::in(EncodeTask task) const {
  task.items = items_;
  task.ragged = items_.count > 0 ? &tables_ : nullptr;
  return task;
}

void RaggedItems::check(const RaggedFaults& faults) const {
  const RaggedRows& rows = tables_.given;
  if (const int64_t item = faults.offset; item != kNowhere) {
    refuse("the offsets of xs must rise from 0 to at most its ", rows.rows,
           " rows, but those of item ", item, " do not");
  }
  if (faults.length == kNowhere) return;
  if (rows.offsets.data != nullptr) {
    refuse("the lengths of xs must fit between its offsets, but that of item ", faults.length,
           " does not");
  }
  refuse("lengths must be from 0 to the padded length, ", rows.even, ", but lengths[",
         faults.length, "] is not");
}

}  // namespace rle::ops
