// The operator that picks what the gradient hook sends.
#include "core/errors.h"
#include "core/topk/kernels.h"
#include "ops/call.h"

namespace rle::ops {
namespace {

std::vector<Segment> read_segments(const Shape& sizes, const Shape& counts, int64_t elements) {
  if (sizes.size() != counts.size()) {
    refuse("counts must have as many entries as sizes, ", sizes.size(), ", but has ",
           counts.size());
  }
  std::vector<Segment> segments;
  int64_t begin = 0;
  int64_t outputs = 0;
  size_t index = 0;
  for (; index < sizes.size() && sizes[index] <= elements - begin; ++index) {
    if (counts[index] < 0 || counts[index] > sizes[index]) {
      refuse("counts[", index, "] must be from 0 to sizes[", index, "], ", sizes[index],
             ", but got ", counts[index]);
    }
    if (counts[index] > 0) segments.push_back({begin, sizes[index], counts[index], outputs});
    begin += sizes[index];
    outputs += counts[index];
  }
  if (index < sizes.size() || begin != elements) {
    refuse("sizes must add up to the ", elements, " elements of x, but got ", shape_text(sizes));
  }
  return segments;
}

// Splits x into segments of `sizes`, and returns the positions of the counts[i] greatest magnitudes
// in segment i.
Tensor topk(Tensor x, const Shape& sizes, const Shape& counts) {
  Call call(x, "x");
  const Dtype dtype = dtype_of(x, "x");
  if (dtype != Dtype::kFloat32 && dtype != Dtype::kFloat64) {
    refuse("x must be float32 or float64, but got ", name_of(dtype));
  }
  const char* elements = call.read(x, "x");
  if (!x.is_contiguous()) {
    refuse("x must be contiguous, but has strides ", shape_text(strides_of(x)));
  }
  const std::vector<Segment> segments = read_segments(sizes, counts, x.numel());
  if (segments.empty()) return call.empty(0, Dtype::kInt64);
  Tensor positions = call.empty(segments.back().first_output + segments.back().k, Dtype::kInt64);
  call.backend().topk.select(
      call, {elements, dtype, segments, static_cast<int64_t*>(positions.mutable_data_ptr())});
  return positions;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_largest(Tensor x, SymInt[] sizes, SymInt[] counts) -> Tensor");
}

RLE_REGISTER_KERNELS(library) { library.impl("_largest", RLE_BOX(&topk)); }

}  // namespace rle::ops
