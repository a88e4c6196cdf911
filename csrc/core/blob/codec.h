// What writing and reading blobs share.
#pragma once

#include "core/backend.h"
#include "core/blob/format.h"
#include "core/blob/kernels.h"

namespace rle::blob {

// A tensor in device memory.
struct TensorView {
  const Operand& operand;
  std::span<const int64_t> shape;
  Dtype dtype;
};

inline char* scratch_bytes(Context& context, int64_t count, int width) {
  return static_cast<char*>(context.allocate(count * width));
}

inline NarrowSteps narrow_steps_in(char* blob, const Header::Body& body, const Sections& at) {
  return {{blob + at.places, body.count, body.code_width},
          {blob + at.longs, body.long_count, body.long_width}};
}

inline Entries entries_of(Coding coding, const Column& values, const Numbers& steps) {
  const Column column{steps.data, 1, steps.width == 8 ? Dtype::kInt64 : Dtype::kInt32};
  return {coding, steps.size, values, column, {}, {}};
}

// The checksum of a blob's bytes up to where it is stored.
inline void checksum_blob(const Kernels& kernels, Context& context, const char* blob,
                          const Sections& at, void* result) {
  const int64_t words = at.checksum / 8;
  kernels.checksum(context, {flat_operand(blob, words), words, 8}, static_cast<uint64_t*>(result));
}

}  // namespace rle::blob
