#pragma once

#include "core/runs/kernels.h"
#include "ops/dense.h"

namespace rle::ops {

// Items whose sizes only the device knows. See Note [Ragged items] in core/runs/ragged.h.
class RaggedItems {
 public:
  // Encoding writes the rows of each item to `used_rows`, unless that is null.
  RaggedItems(Call& call, const RaggedRows& rows, int64_t row_size, int64_t* used_rows);

  // Makes these the task's items. It must not outlive them.
  EncodeTask in(EncodeTask task) const;

  // Refuses the offsets and lengths that encoding has found not to fit.
  void check(const RaggedFaults& faults) const;

 private:
  RaggedTables tables_;
  Items items_;
};

}  // namespace rle::ops
