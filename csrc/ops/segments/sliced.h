// Tensors as slices, and the steps on them that several operators take.
#pragma once

#include "core/segments/kernels.h"
#include "ops/runs/encoder.h"

namespace rle::ops {

// An argument with one of its dims.
class Sliced {
 public:
  // A negative `dim` counts from the end.
  Sliced(const Call& call, Tensor tensor, int64_t dim, const char* name,
         Dense::Access access = Dense::Access::kRead);

  const Tensor& tensor() const { return tensor_; }
  Dtype dtype() const { return dtype_; }
  int64_t dim() const { return dim_; }
  int64_t count() const { return shape_of(tensor_)[dim_]; }

  // With one unit for each real number, if `split`. Otherwise only complex128 is split, as it need
  // not be aligned to its size.
  Slices slices(bool split = false) const;

  // A new tensor with `count` slices of this shape.
  Sliced resized(const Call& call, int64_t count, Dtype dtype) const;

  // Refuses unless there is a slice for each of the `count` entries of the argument `name`.
  void require_count(int64_t count, const char* name) const;

 private:
  Tensor tensor_;
  const char* name_;
  char* data_;
  Dtype dtype_;
  int64_t dim_;
};

// A new tensor of the slices with these numbers. See Note [Bounds] in core/segments/bounds.h.
// An encoder writes bools as 0 or 1.
Tensor gather(Call& call, const Sliced& from, const int64_t* numbers, int64_t count,
              bool encodes = false);

// Writes every slice of `to`: a value's, where its entry covers it, and zeros elsewhere.
void spread(Call& call, const Sliced& values, const Bounds& bounds, const Sliced& to);

// A flag for each slice that ends a run, as scratch.
uint8_t* flag_run_ends(Call& call, const Sliced& x);

// These run the shared pipeline on an array of flags. The values of the result are the numbers of
// the set flags, which count across the items of a batch.
EncodeTask picking(const Operand& flags, int64_t count, Coding coding);
Encoded pick(Call& call, uint8_t* flags, int64_t count, Coding coding, const Sizing& sizing);

}  // namespace rle::ops
