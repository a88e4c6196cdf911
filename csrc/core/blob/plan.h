// Chooses the form of a blob.
#pragma once

#include <optional>

#include "core/blob/kernels.h"

namespace rle::blob {

struct BlobPlan {
  Header header;  // Has the smallest body of version 1, unless the trial turned out smaller.
  Sections at{};
  std::optional<Header::Body> trial{};  // A body of version 2 that may turn out smaller.
  char* data = nullptr;
  PageSums sums{};

  BlobPlan(Kind kind, std::span<const int64_t> shape, Dtype dtype, bool checksum);

  void choose_raw();
  void choose(const MaskStats& stats);
  void choose(Coding coding, int64_t count, const LongCounts& longs);

  // Each overload is called after the `choose` with the same arguments, or after choose_raw.
  void choose_trial();
  void choose_trial(const MaskStats& stats);
  void choose_trial(const LongCounts& longs);

  // Takes the trial if it is smaller. `coded_bytes` is the total size of its coded chunks.
  void settle(int64_t coded_bytes);

 private:
  void consider(const Header::Body& body);
  void consider_codes(Method method, int64_t count, const LongCounts& longs);
  void consider_two_values(const MaskStats& stats);
  Header::Body as_version2(Header::Body body, Predictor predictor) const;
};

}  // namespace rle::blob
