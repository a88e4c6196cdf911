// The blob of an encoding with a dim is a short head, a blob of its steps, and one of its values.
// docs/formats.md specifies it.
#pragma once

#include "ops/blob/open.h"

namespace rle::ops {

// The entries must have no padding.
Tensor compress_slices(Tensor values, Tensor steps, const Shape& shape, int64_t dim, bool sparse,
                       bool checksum, int64_t level);

bool holds_slices(const blob::Head& head);

// Gives the values, the steps and the description.
Tensors read_slices(Call& call, Tensor& bytes, const blob::Head& head, int64_t max_bytes);

}  // namespace rle::ops
