#pragma once

#include "ops/dense.h"

namespace rle::ops {

// Items whose sizes only the device knows. See Note [Ragged items] in core/runs/ragged.h.
class RaggedItems {
 public:
  // `used_rows` receives the rows of each item.
  RaggedItems(Call& call, const maps::RaggedRows& given, int64_t row_size, int64_t* used_rows);

  const Items& items() const { return items_; }

  // Waits for the device, and refuses offsets and lengths that do not fit.
  void check() const;

 private:
  Call& call_;
  maps::RaggedRows given_;
  maps::RaggedFaults* faults_ = nullptr;
  Items items_;
};

}  // namespace rle::ops
