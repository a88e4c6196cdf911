#pragma once

#include <tuple>

#include "ops/tensors.h"

namespace rle::ops {

// The entries from `begin` to `end` of all items end to end, without the empty ones. Gives their
// values, their steps, and the numbers of the old entries.
std::tuple<Tensor, Tensor, Tensor> window(const Tensor& values, Tensor steps, OptionalTensor count,
                                          OptionalTensor offsets, Shape sizes, int64_t dim,
                                          bool sparse, int64_t begin, int64_t end, bool wide);

}  // namespace rle::ops
