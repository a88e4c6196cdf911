// The operators behind rle.coco. See Note [Edges] in core/coco/edges.h.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/coco/kernels.h"
#include "core/errors.h"
#include "ops/dense.h"

namespace rle::ops {
namespace {

// Stands for any size in a shape.
constexpr int64_t kAny = -1;

template <class T>
const T* read_table(const Call& call, Tensor& tensor, const char* name, Dtype dtype,
                    const Shape& shape) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == kAny || wanted == size; };
  const char* data = call.read(tensor, name);
  if (dtype_of(tensor, name) != dtype || !std::ranges::equal(shape, shape_of(tensor), fits) ||
      !layout_of(tensor).contiguous()) {
    refuse(name, " must be contiguous ", name_of(dtype), " of shape ", shape_text(shape),
           ", but got ", name_of(dtype_of(tensor, name)), " of shape ",
           shape_text(shape_of(tensor)), " with strides ", shape_text(strides_of(tensor)));
  }
  return reinterpret_cast<const T*>(data);
}

// Edges travel as int32, since torch can do little with uint32.
coco::MaskList read_masks(const Call& call, Tensor& edges, Tensor& offsets) {
  const auto* edge_data = read_table<uint32_t>(call, edges, "edges", Dtype::kInt32, {kAny});
  const auto* offset_data = read_table<int64_t>(call, offsets, "offsets", Dtype::kInt64, {kAny});
  if (offsets.numel() == 0) refuse("offsets must have an entry more than there are masks");
  check_item_count(offsets.numel() - 1, "masks");
  return {edge_data, edges.numel(), offset_data, offsets.numel() - 1};
}

coco::MeasuredMasks read_measured(const Call& call, Tensor& edges, Tensor& offsets,
                                  Tensor& extents) {
  const coco::MaskList runs = read_masks(call, edges, offsets);
  return {runs, read_table<coco::Extent>(call, extents, "extents", Dtype::kInt64,
                                         {runs.count, coco::kExtentColumns})};
}

template <class T>
T* output(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

long double read_threshold(Tensor& threshold) {
  const Dtype dtype = dtype_of(threshold, "threshold");
  if (!threshold.is_cpu() || threshold.dim() != 0 || !is_real_number(dtype)) {
    refuse("threshold must be a real 0-dim tensor on the CPU, but got ", name_of(dtype),
           " of shape ", shape_text(shape_of(threshold)));
  }
  const long double value =
      coco::exact_value(Call(threshold, "threshold").read(threshold, "threshold"), dtype);
  if (std::isnan(value)) refuse("threshold must be a number, but got NaN");
  return value;
}

std::tuple<Tensor, Tensor> encode(Tensor masks, OptionalTensor threshold) {
  Call call(masks, "masks");
  const Dtype dtype = dtype_of(masks, "masks");
  if (masks.dim() != 3 || !is_real_number(dtype)) {
    refuse("masks must be real and of shape (N, H, W), one pixel to an element, but got ",
           name_of(dtype), " of shape ", shape_text(shape_of(masks)));
  }
  const char* data = call.read(masks, "masks");
  const auto shape = shape_of(masks);
  const auto strides = strides_of(masks);
  coco::checked_pixels(shape[1], shape[2]);
  check_item_count(shape[0], "masks");
  const coco::Pixels pixels{data, shape[0], shape[1], shape[2], strides[0], strides[1], strides[2]};
  const auto foreground = threshold ? coco::Foreground::above(dtype, read_threshold(*threshold))
                                    : coco::Foreground::nonzero(dtype);

  Tensor offsets = call.empty(pixels.count + 1, Dtype::kInt64);
  Tensor edges;
  call.backend().coco.encode(call, pixels, foreground, output<int64_t>(offsets), [&](int64_t size) {
    edges = call.empty(size, Dtype::kInt32);
    return output<uint32_t>(edges);
  });
  return {std::move(edges), std::move(offsets)};
}

Tensor decode(Tensor edges, Tensor offsets, int64_t height, int64_t width) {
  Call call(edges, "edges");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  coco::checked_pixels(height, width);
  Tensor pixels = call.empty(Shape{masks.count, height, width}, Dtype::kBool);
  if (pixels.numel() > 0) {
    call.backend().coco.decode(call, masks, height, width, output<uint8_t>(pixels));
  }
  return pixels;
}

Tensor measure(Tensor edges, Tensor offsets, Tensor heights) {
  Call call(edges, "edges");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  const auto* rows = read_table<int64_t>(call, heights, "heights", Dtype::kInt64, {masks.count});
  Tensor extents = call.empty(Shape{masks.count, coco::kExtentColumns}, Dtype::kInt64);
  call.backend().coco.measure(call, masks, rows, output<coco::Extent>(extents));
  return extents;
}

Tensor iou(Tensor a_edges, Tensor a_offsets, Tensor a_extents, Tensor b_edges, Tensor b_offsets,
           Tensor b_extents, OptionalTensor iscrowd) {
  Call call(a_edges, "a");
  const coco::MeasuredMasks a = read_measured(call, a_edges, a_offsets, a_extents);
  const coco::MeasuredMasks b = read_measured(call, b_edges, b_offsets, b_extents);
  const uint8_t* crowds =
      iscrowd ? read_table<uint8_t>(call, *iscrowd, "iscrowd", Dtype::kBool, {b.runs.count})
              : nullptr;
  Tensor ious = call.empty(Shape{a.runs.count, b.runs.count}, Dtype::kFloat64);
  call.backend().coco.iou(call, a, b, crowds, output<double>(ious));
  return ious;
}

Tensor suppress(Tensor edges, Tensor offsets, Tensor extents, Tensor order, double threshold) {
  if (std::isnan(threshold)) refuse("iou_threshold must be a number, but got NaN");
  Call call(edges, "edges");
  const coco::MeasuredMasks masks = read_measured(call, edges, offsets, extents);
  const coco::RankedMasks ranked{
      masks, read_table<int64_t>(call, order, "order", Dtype::kInt64, {masks.runs.count})};
  Tensor kept = call.empty(ranked.count(), Dtype::kBool);
  call.backend().coco.suppress(call, ranked, threshold, output<uint8_t>(kept));
  return kept;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_coco_encode(Tensor masks, Tensor? threshold) -> (Tensor edges, Tensor offsets)");
  library.def("_coco_decode(Tensor edges, Tensor offsets, SymInt height, SymInt width) -> Tensor");
  library.def("_coco_measure(Tensor edges, Tensor offsets, Tensor heights) -> Tensor");
  library.def(
      "_coco_iou(Tensor a_edges, Tensor a_offsets, Tensor a_extents, Tensor b_edges, "
      "Tensor b_offsets, Tensor b_extents, Tensor? iscrowd) -> Tensor");
  library.def(
      "_coco_suppress(Tensor edges, Tensor offsets, Tensor extents, Tensor order, float threshold) "
      "-> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_encode", RLE_BOX(&encode));
  library.impl("_coco_decode", RLE_BOX(&decode));
  library.impl("_coco_measure", RLE_BOX(&measure));
  library.impl("_coco_iou", RLE_BOX(&iou));
  library.impl("_coco_suppress", RLE_BOX(&suppress));
}

}  // namespace rle::ops
