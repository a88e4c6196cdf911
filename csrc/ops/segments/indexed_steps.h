#pragma once

#include "core/segments/kernels.h"
#include "ops/runs/encoding.h"

namespace rle::ops {

// An encoding without its values, as operators take it.
struct StepArguments {
  Coding coding;
  Tensor steps;
  OptionalTensor count{};
  OptionalTensor offsets{};
  // The places of each item, or one number for all. If there is none, items may have any size.
  Shape sizes{};
  bool padded = false;  // See Items::padded.
};

// The steps of an encoding with their sums. With `check`, making it waits, and refuses entries that
// are malformed or do not fit.
class IndexedSteps {
 public:
  IndexedSteps(Call& call, StepArguments parts, bool check);

  // This constructor sums nothing yet. The check is then split as in Encoding, or left out.
  IndexedSteps(Call& call, StepArguments parts);
  void start_check() { index_ = encoding_.start_index(items_, true); }
  void finish_check() { encoding_.finish_check(index_, items_); }

  IndexedSteps(const IndexedSteps&) = delete;
  IndexedSteps& operator=(const IndexedSteps&) = delete;

  const Entries& entries() const { return encoding_.entries(); }
  const Items& items() const { return items_; }
  const EntryIndex& index() const { return index_; }

  // See Note [Bounds] in core/segments/bounds.h. A null pointer is replaced by scratch.
  struct Placement {
    Origin origin = Origin::kAfterItems;
    Column origins{};
    int64_t* begins = nullptr;
    int64_t* ends = nullptr;
    int64_t* ranks = nullptr;
    bool only_ends = false;
  };
  Bounds bounds(const Placement& placement) const;
  Bounds bounds() const { return bounds(Placement{}); }

  // The bounds without the padding. The steps must have been checked.
  Bounds live_bounds() const;

 private:
  Items read_items(StepArguments& parts);

  Call& call_;
  std::vector<int64_t> starts_;
  Items items_;
  Encoding encoding_;
  EntryIndex index_;
};

}  // namespace rle::ops
