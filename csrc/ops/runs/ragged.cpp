#include "ops/runs/ragged.h"

#include "core/errors.h"

namespace rle::ops {

RaggedItems::RaggedItems(Call& call, const maps::RaggedRows& given, int64_t row_size,
                         int64_t* used_rows)
    : call_(call), given_(given), items_(Items::uniform(0, 0)) {
  check_item_count(given.items, "xs");
  if (given.items == 0) return;
  auto* faults = call.scratch<int64_t>(sizeof(maps::RaggedFaults) / sizeof(int64_t));
  call.map(sizeof(maps::RaggedFaults) / sizeof(int64_t), maps::Fill{faults, kNowhere});
  faults_ = reinterpret_cast<maps::RaggedFaults*>(faults);
  call.map(given.items, maps::CheckRagged{given, faults_});
  auto* starts = call.scratch<int64_t>(given.items + 1);
  auto* ends = call.scratch<int64_t>(given.items);
  call.map(given.items + 1, maps::PlaceRagged{given, faults_, row_size, starts, ends, used_rows});
  const int64_t granule = given.offsets.data != nullptr ? row_size : given.even * row_size;
  items_ = {given.items, given.rows * row_size, granule, starts, ends};
}

void RaggedItems::check() const {
  if (faults_ == nullptr) return;
  const maps::RaggedFaults faults = call_.fetch(faults_);
  if (const int64_t item = lesser(faults.falling, faults.offset); item != kNowhere) {
    refuse("the offsets of xs must rise from 0 to at most its ", given_.rows,
           " rows, but those of item ", item, " do not");
  }
  if (faults.length == kNowhere) return;
  if (given_.offsets.data != nullptr) {
    refuse("the lengths of xs must fit between its offsets, but that of item ", faults.length,
           " does not");
  }
  refuse("lengths must be from 0 to the padded length, ", given_.even, ", but lengths[",
         faults.length, "] is not");
}

}  // namespace rle::ops
