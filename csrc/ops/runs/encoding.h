#pragma once

#include "core/runs/kernels.h"
#include "ops/dense.h"

namespace rle::ops {

// Checks that an argument holds integers, and is 0-dim or 1-D as `rank` says.
Column read_integers(const Call& call, Tensor& tensor, const char* name, int64_t rank);

// Checks nothing, so it is only for 1-D tensors that the call has allocated.
inline Column column_of(const Tensor& tensor) {
  return {data_of<char>(tensor), 1, dtype_of(tensor, "the result")};
}

// The tensors of an encoding, checked and described for kernels.
class Encoding {
 public:
  Encoding(Call& call, Coding coding, Tensor values, Tensor steps, OptionalTensor count,
           OptionalTensor offsets);

  const Entries& entries() const { return entries_; }
  Dtype dtype() const { return entries_.values.dtype; }

  // Sums the steps. With `check`, waits and refuses entries that are malformed or do not fit.
  EntryIndex index(const Items& items, bool check) const;

  // The same in two steps, so that one wait can serve this check and what comes between.
  EntryIndex start_index(const Items& items, bool check) const;
  void finish_check(EntryIndex& index, const Items& items) const;

  // Like `index`, for value runs without a shape. Their size is then index.validation.total.
  EntryIndex index_any_size() const;

  // Refuses a destination of another dtype, or one that shares memory with these tensors. It must
  // come before the steps are summed.
  void check_destination(const Dense& destination, const char* name) const;

 private:
  const char* steps_name() const { return entries_.coding == Coding::kRuns ? "lengths" : "gaps"; }
  void check_entries(EntryIndex& index) const;
  void check_fit(const Validation& validation, const Items& items) const;

  Call& call_;
  Tensor values_;
  Tensor steps_;
  OptionalTensor count_;
  OptionalTensor offsets_;
  mutable Entries entries_;  // Summing the steps points the count and the offsets at copies.
};

}  // namespace rle::ops
