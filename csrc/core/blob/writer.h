// Writes blobs, each in the smallest form that the format has for it.
#pragma once

#include "core/blob/kernels.h"

namespace rle::blob {

struct Source {
  std::span<const int64_t> shape;
  Dtype dtype;
  const Operand* tensor;
  const Operand* base = nullptr;  // For a delta. It has the same shape and dtype.
};

struct Output {
  bool checksum;
  // Called for each item in turn, with the exact size. Returns device memory aligned to 16 bytes.
  std::function<char*(int64_t bytes)> allocate;
};

// All of them have a base, or none has. Waits for the device once.
void write_tensors(const Kernels&, Context&, std::span<const Source>, const Output&);

// The entries must be valid for the shape, with no padding. Waits for the device once.
void write_entries(const Kernels&, Context&, const Entries&, const EntryIndex&,
                   std::span<const int64_t> shape, const Output&);

}  // namespace rle::blob
