// The operators that pick the greatest magnitudes.
#include "ops/topk.h"

#include "core/errors.h"
#include "core/topk/kernels.h"
#include "ops/runs/encoding.h"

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

// For the gradient hook: splits x into segments of `sizes`, and returns the positions of the
// counts[i] greatest magnitudes in segment i.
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
      call, {elements, dtype, Magnitude::of(dtype, false), segments, data_of<int64_t>(positions)});
  return positions;
}

std::tuple<Tensor, Tensor> encode_topk(Tensor x, int64_t k, bool wide) {
  return encode_top(std::move(x), k, {wide}).pair();
}

}  // namespace

Encoded encode_top(Tensor x, int64_t k, const Sizing& sizing) {
  Call call(x, "x");
  const char* elements = call.read(x, "x");
  sizing.require_room(Coding::kSparse, x.numel());
  const int64_t* positions = find_top(call, x, k);
  const int64_t capacity = sizing.capacity.value_or(k);
  if (sizing.check) require_capacity(capacity, k);
  Encoded encoded{
      call.empty(capacity, dtype_of(x, "x")), call.empty(capacity, sizing.step_dtype()), {}, {}};
  const Column values = column_of(encoded.values);
  const Column gaps = column_of(encoded.steps);
  if (capacity > k) {  // The padding has values of 0 and gaps of -1.
    call.backend().maps.fill(call, values.data, 0, capacity * width_of(values.dtype));
    call.backend().maps.fill(call, gaps.data, 0xFF, capacity * width_of(gaps.dtype));
  }
  call.map(min_of(k, capacity), maps::EntriesAt{elements, layout_of(x), positions, values, gaps});
  if (sizing.capacity) {
    const Tensor& count = encoded.count.emplace(call.empty(Shape{}, Dtype::kInt64));
    call.map(1, maps::Fill{data_of<int64_t>(count), k});
  }
  return encoded;
}

const int64_t* find_top(Call& call, const Tensor& x, int64_t k) {
  Dtype dtype = dtype_of(x, "x");
  if (dtype == Dtype::kFloat4E2M1FNX2) {
    refuse("topk needs x whose elements are single numbers, but got ", name_of(dtype));
  }
  const int64_t size = x.numel();
  if (k < 0 || k > size) refuse("topk must be from 0 to the ", size, " elements of x, but got ", k);
  auto* positions = call.scratch<int64_t>(k);
  if (k == 0) return positions;
  const void* elements = x.const_data_ptr();
  const Layout layout = layout_of(x);
  if (!is_real_floating(dtype) || is_float8(dtype) || !layout.contiguous()) {
    const Dtype key = maps::MagnitudeKeys::key_dtype(dtype);
    void* keys = width_of(key) == 4 ? static_cast<void*>(call.scratch<float>(size))
                                    : call.scratch<double>(size);
    call.map(size, maps::MagnitudeKeys{static_cast<const char*>(elements), layout, dtype, keys});
    elements = keys;
    dtype = key;
  }
  const Segment all{0, size, k, 0};
  call.backend().topk.select(call,
                             {elements, dtype, Magnitude::of(dtype, true), {&all, 1}, positions});
  return positions;
}

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_largest(Tensor x, SymInt[] sizes, SymInt[] counts) -> Tensor");
  library.def(
      "encode_topk(Tensor x, SymInt k, *, bool wide=False) -> (Tensor values, Tensor gaps)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_largest", RLE_BOX(&topk));
  library.impl("encode_topk", RLE_BOX(&encode_topk));
}

}  // namespace rle::ops
