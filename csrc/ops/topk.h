#pragma once

#include "ops/runs/encoder.h"

namespace rle::ops {

// The sparse runs of the `k` greatest magnitudes. Never waits.
Encoded encode_top(Tensor x, int64_t k, const Sizing& sizing);

// The ascending flat positions of the `k` greatest magnitudes, as scratch. NaN comes first, and
// ties go to the earlier element. `x` has been through Call::read. Never waits.
const int64_t* find_top(Call& call, const Tensor& x, int64_t k);

}  // namespace rle::ops
