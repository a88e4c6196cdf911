// Writing and reading the blob of one tensor or encoding.
#pragma once

#include "ops/blob/open.h"

namespace rle::ops {

Tensor compress(Tensor x, bool checksum, int64_t level);

// The entries must have no padding.
Tensor compress_entries(const Tensor& values, const Tensor& steps, const Shape& shape, bool sparse,
                        bool checksum, int64_t level);

// A blob whose header has been read.
class OpenBlob {
 public:
  OpenBlob(Tensor bytes, const blob::Head& head);

  const blob::Header& header() const { return header_; }

  // Gives the tensor, or the values and steps. They are allocated only once the blob has been
  // checked, unless the check would need as much scratch anyway.
  Tensors read();

 private:
  Tensor bytes_;
  Call call_;
  blob::Reader reader_;
  const blob::Header& header_;
};

// Tells Python what to make of values and steps. It is an int64 tensor on the CPU: 1 for sparse
// runs or else 0, the dim or -1, and the shape.
Tensor describe_encoding(blob::Kind kind, int64_t dim, std::span<const int64_t> shape);

}  // namespace rle::ops
