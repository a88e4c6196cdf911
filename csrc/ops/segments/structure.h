#pragma once

#include "core/segments/kernels.h"
#include "ops/runs/encoding.h"

namespace rle::ops {

// An encoding without its values, as operators take it.
struct StructureParts {
  Coding coding;
  Tensor steps;
  OptionalTensor count{};
  OptionalTensor offsets{};
  // The places of each item, or one number for all. If there is none, items may have any size.
  Shape sizes{};
  bool padded = false;  // See Items::padded.
};

// Sums the steps. With `check`, waits and refuses entries that are malformed or do not fit.
class Structure {
 public:
  Structure(Call& call, StructureParts parts, bool check);

  // This one sums nothing yet. The check is then split as in Encoding, or left out.
  Structure(Call& call, StructureParts parts);
  void start_check() { index_ = encoding_.start_index(items_, true); }
  void finish_check() { encoding_.finish_check(index_, items_); }

  Structure(const Structure&) = delete;
  Structure& operator=(const Structure&) = delete;

  const Entries& entries() const { return encoding_.entries(); }
  const Items& items() const { return items_; }
  const EntryIndex& index() const { return index_; }

  // See Note [Bounds] in core/segments/bounds.h. Those that are not given memory get scratch.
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

  // Without the padding. Needs the check.
  Bounds live_bounds() const;

 private:
  Items read_items(StructureParts& parts);

  Call& call_;
  std::vector<int64_t> starts_;
  Items items_;
  Encoding encoding_;
  EntryIndex index_;
};

}  // namespace rle::ops
