#pragma once

#include <functional>

#include "core/blob/codec.h"

namespace rle::blob {

// Writes one blob, in the smallest form that the format has for it.
class Writer {
 public:
  // Called once, with the exact size. Returns device memory that is aligned to 8 bytes.
  using Allocate = std::function<char*(int64_t bytes)>;

  Writer(const Backend& backend, Context& context, bool checksum, Allocate allocate);

  void write_tensor(const TensorView& tensor);

  // `base` has the shape and dtype of `tensor`.
  void write_delta(const TensorView& tensor, const Operand& base);

  // The entries must be valid for the shape, with no padding.
  void write_entries(const Entries& entries, std::span<const int64_t> shape);

 private:
  void describe(Kind kind, std::span<const int64_t> shape, Dtype dtype);
  void write_surveyed(const Elements& elements, const Survey& survey);
  bool consider(const Header::Body& body);
  bool consider_places(Method method, int64_t count, const LongCounts& longs, bool allow_mask);
  void begin();
  void finish();

  const Kernels& kernels_;
  Context& context_;
  Allocate allocate_;
  Header header_;
  Sections at_{};
  char* blob_ = nullptr;
};

}  // namespace rle::blob
