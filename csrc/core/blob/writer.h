// Writes blobs, each in the smallest form that its level allows.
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
  // Level 1 also tries version 2, and waits for the device once more. See Note [Streams].
  int level;
  // Takes the exact size of each blob, and returns device memory for each, aligned to 8 bytes.
  std::function<std::vector<char*>(std::span<const int64_t> bytes)> allocate;
};

// Either every source has a base, or none has. Waits for the device once. Returns how many elements
// of each source differ from its base, or from zero.
std::vector<int64_t> write_tensors(const Kernels&, Context&, std::span<const Source>,
                                   const Output&);

// Like write_tensors, but by the raw method, which a reader can write over any tensor. Choosing
// that method needs no wait.
void write_raw_tensors(const Kernels&, Context&, std::span<const Source>, const Output&);

// The entries must have been checked against the shape, and have no padding. `longs` is what
// count_longs gave for them. Waits for the device once, and at level 1 twice.
void write_entries(const Kernels&, Context&, const Entries&, const EntryIndex&,
                   const LongCounts& longs, std::span<const int64_t> shape, const Output&);

}  // namespace rle::blob
