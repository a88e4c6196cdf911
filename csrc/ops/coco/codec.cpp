// The operators between dense masks and their runs.
#include <torch/csrc/stable/ops.h>

#include <cmath>
#include <utility>

#include "ops/coco/masks.h"

namespace rle::ops {
namespace {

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

coco::Pixels read_pixels(const Call& call, Tensor& masks) {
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
  return {data, shape[0], shape[1], shape[2], strides[0], strides[1], strides[2]};
}

// The flag is true if a pixel was one that `foreground` watches for, such as a NaN.
std::pair<EdgesAndOffsets, bool> encode_pixels(Call& call, const coco::Pixels& pixels,
                                               const coco::Foreground& foreground) {
  bool unusual = false;
  EdgesAndOffsets masks =
      new_masks(call, pixels.count, [&](int64_t* offsets, const coco::AllocateEdges& allocate) {
        unusual = call.backend().coco.encode(call, pixels, foreground, offsets, allocate);
      });
  return {std::move(masks), unusual};
}

EdgesAndOffsets encode_at_size(Tensor masks, OptionalTensor threshold, OptionalTensor boxes) {
  Call call(masks, "masks");
  const coco::Pixels pixels = read_pixels(call, masks);
  const Dtype dtype = dtype_of(masks, "masks");
  const coco::Boxes limits{
      read_table<double>(call, boxes, "boxes", Dtype::kFloat64, {pixels.count, 4})};
  auto [encoded, unusual] =
      encode_pixels(call, pixels,
                    threshold ? coco::Foreground::above(dtype, read_threshold(*threshold))
                              : coco::Foreground::nonzero(dtype));
  if (unusual) {
    refuse("masks has a pixel that is negative, fractional or NaN, so it needs a threshold: pass ",
           "threshold=0.5 for probabilities, or threshold=0 for logits");
  }
  if (!boxes) return encoded;
  const coco::MaskList whole = read_masks(call, std::get<0>(encoded), std::get<1>(encoded));
  const coco::Sizes sizes{nullptr, {pixels.height, pixels.width}};
  return generate(call, {coco::Crop{whole, sizes, nullptr, 0, 0, limits}, whole.count, sizes,
                         whole.edge_count});
}

// `places` has the rectangle of the output that each mask's logits cover, by default all of it.
EdgesAndOffsets upsample(Tensor masks, Tensor threshold, const Shape& size, OptionalTensor boxes,
                         OptionalTensor places) {
  Call call(masks, "masks");
  coco::Pixels pixels = read_pixels(call, masks);
  const Dtype dtype = dtype_of(masks, "masks");
  OptionalTensor none;
  const coco::Sizes sizes = read_sizes(call, none, size, 0);
  if (pixels.height * pixels.width == 0 && size[0] * size[1] > 0) {
    refuse("masks must have pixels to be resized, but have shape ", shape_text(shape_of(masks)));
  }
  const coco::Boxes limits{
      read_table<double>(call, boxes, "boxes", Dtype::kFloat64, {pixels.count, 4})};
  const auto* corners =
      read_table<double>(call, places, "places", Dtype::kFloat64, {pixels.count, 4});
  const auto limit = static_cast<float>(read_threshold(threshold));
  if (call.backend().waits) {
    // A device counts the edges, waits, and then interpolates again to write them. Both passes must
    // see the same logits, even if another stream writes to the caller's.
    Tensor copy = call.empty(shape_of(masks), dtype);
    masks = torch::stable::copy_(copy, masks);
    pixels = read_pixels(call, masks);
  }
  auto [encoded, infinite] =
      encode_pixels(call, pixels, coco::Foreground::above_as_float(dtype, limit));
  auto& [edges, offsets] = encoded;
  const coco::MaskList above = read_masks(call, edges, offsets);
  const int64_t growth = ceil_div(size[1], max_of<int64_t>(pixels.width, 1));
  const int64_t expected = above.edge_count * min_of<int64_t>(4 * growth, 1024);
  const coco::Generator generator =
      places ? coco::Generator(
                   coco::Upsample<true>{pixels, dtype, limit, above, infinite, limits, corners})
             : coco::Upsample<false>{pixels, dtype, limit, above, infinite, limits, nullptr};
  return generate(call, {generator, pixels.count, sizes, expected});
}

EdgesAndOffsets encode(Tensor masks, OptionalTensor threshold, const std::optional<Shape>& size,
                       OptionalTensor boxes, OptionalTensor places) {
  if (places && !size) refuse("places lie in the resized masks, and so need a size");
  if (!size) return encode_at_size(std::move(masks), std::move(threshold), std::move(boxes));
  if (!threshold) {
    refuse("size interpolates logits, and so needs a threshold. Masks.resize takes masks");
  }
  return upsample(std::move(masks), *threshold, *size, std::move(boxes), std::move(places));
}

Tensor decode(Tensor edges, Tensor offsets, int64_t height, int64_t width) {
  Call call(edges, "edges");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  coco::checked_pixels(height, width);
  Tensor pixels = call.empty(Shape{masks.count, height, width}, Dtype::kBool);
  if (pixels.numel() > 0) {
    call.backend().coco.decode(call, masks, height, width, data_of<uint8_t>(pixels));
  }
  return pixels;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_encode(Tensor masks, Tensor? threshold, SymInt[]? size=None, Tensor? boxes=None, "
      "Tensor? places=None) "
      "-> (Tensor edges, Tensor offsets)");
  library.def("_coco_decode(Tensor edges, Tensor offsets, SymInt height, SymInt width) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_encode", RLE_BOX(&encode));
  library.impl("_coco_decode", RLE_BOX(&decode));
}

}  // namespace rle::ops
