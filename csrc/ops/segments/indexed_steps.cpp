#include "ops/segments/indexed_steps.h"

#include "core/errors.h"

namespace rle::ops {

// No kernel here reads values, so the steps stand in for them.
IndexedSteps::IndexedSteps(Call& call, StepArguments parts)
    : call_(call),
      items_(read_items(parts)),
      encoding_(call, parts.coding, parts.steps, parts.steps, std::move(parts.count),
                std::move(parts.offsets)) {}

IndexedSteps::IndexedSteps(Call& call, StepArguments parts, bool check)
    : IndexedSteps(call, std::move(parts)) {
  index_ = encoding_.index(items_, check);
}

Items IndexedSteps::read_items(StepArguments& parts) {
  // Encoding would refuse wrong steps too, but its error would name the values.
  read_integers(call_, parts.steps, parts.coding == Coding::kRuns ? "lengths" : "gaps", 1);
  const int64_t count = parts.offsets ? max_of<int64_t>(parts.offsets->numel() - 1, 0) : 1;
  check_item_count(count, "offsets");
  const Shape& sizes = parts.sizes;
  Items items;
  if (sizes.empty()) {
    items = Items::uniform(count, (kInt64Max - 1) / max_of<int64_t>(count, 1));
  } else if (sizes.size() == 1) {
    checked_numel(Shape{count, sizes[0]}, "shape");
    items = Items::uniform(count, sizes[0]);
  } else if (std::ssize(sizes) == count) {
    starts_.push_back(0);
    for (const int64_t& size : sizes) {
      starts_.push_back(saturating_add(starts_.back(), checked_numel({&size, 1}, "shapes")));
    }
    if (starts_.back() == kInt64Max)
      refuse("a batch must have fewer than 2^63 - 1 elements in all");
    items = {count, starts_.back(), 0, starts_.data()};
  } else {
    refuse("offsets must have ", sizes.size() + 1, " entries for ", sizes.size(),
           " items, but has ", count + 1);
  }
  items.padded = parts.padded || sizes.empty();
  return items;
}

Bounds IndexedSteps::bounds(const Placement& placement) const {
  const int64_t count = entries().capacity;
  const auto or_scratch = [&](int64_t* memory) {
    return memory != nullptr ? memory : call_.scratch<int64_t>(count);
  };
  const Bounds listed{placement.only_ends ? nullptr : or_scratch(placement.begins),
                      or_scratch(placement.ends), count};
  call_.backend().segments.bound(call_, index_,
                                 {entries(), items_, index_.item_starts, placement.origin,
                                  placement.origins, listed, placement.ranks});
  return listed;
}

Bounds IndexedSteps::live_bounds() const {
  const Bounds all = bounds();
  return {all.begins, all.ends, index_.validation.count};
}

}  // namespace rle::ops
