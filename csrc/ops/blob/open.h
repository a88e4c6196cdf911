#pragma once

#include "core/blob/reader.h"
#include "ops/dense.h"

namespace rle::ops {

// Checks that `bytes` has the header of a delta for `old`, whose elements are `base`. The reader
// takes its scratch from `context`.
blob::Reader open_delta(const Call& call, Context& context, const Tensor& old, const Dense& base,
                        Tensor& bytes);

}  // namespace rle::ops
