// The operators that measure masks, and compare them.
#include <cmath>

#include "ops/coco/masks.h"

namespace rle::ops {
namespace {

// The extents of masks that have these `heights`, or else all that `height`. Without either, only
// the areas.
Tensor measure(Tensor edges, Tensor offsets, OptionalTensor heights,
               std::optional<int64_t> height) {
  Call call(edges, "edges");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  if (!heights && !height) {
    Tensor areas = call.empty(masks.count, Dtype::kInt64);
    call.backend().coco.count_pixels(call, masks, data_of<int64_t>(areas));
    return areas;
  }
  const auto* rows = read_table<int64_t>(call, heights, "heights", Dtype::kInt64, {masks.count});
  Tensor extents = call.empty(Shape{masks.count, coco::kExtentColumns}, Dtype::kInt64);
  call.backend().coco.measure(call, masks, {rows, height.value_or(0)},
                              data_of<coco::Extent>(extents));
  return extents;
}

// IoUs, or without `empty` the shared pixels.
Tensor compare(Tensor a_edges, Tensor a_offsets, Tensor a_extents, Tensor b_edges, Tensor b_offsets,
               Tensor b_extents, OptionalTensor iscrowd, bool paired, std::optional<double> empty) {
  Call call(a_edges, "a");
  const coco::MeasuredMasks a = read_measured(call, a_edges, a_offsets, a_extents);
  const coco::MeasuredMasks b = read_measured(call, b_edges, b_offsets, b_extents);
  const auto* crowds = read_table<uint8_t>(call, iscrowd, "iscrowd", Dtype::kBool, {b.runs.count});
  const Shape shape =
      paired ? Shape{paired_count(a.runs, b.runs)} : Shape{a.runs.count, b.runs.count};
  Tensor results = call.empty(shape, empty ? Dtype::kFloat64 : Dtype::kInt64);
  call.backend().coco.compare(call, {a, b, paired, results.numel(), crowds, empty.value_or(0),
                                     empty ? data_of<double>(results) : nullptr,
                                     empty ? nullptr : data_of<int64_t>(results)});
  return results;
}

Tensor suppress(Tensor edges, Tensor offsets, Tensor extents, Tensor order, double threshold,
                OptionalTensor groups, bool by_smaller) {
  if (std::isnan(threshold)) refuse("iou_threshold must be a number, but got NaN");
  Call call(edges, "edges");
  const coco::MeasuredMasks masks = read_measured(call, edges, offsets, extents);
  const coco::RankedMasks ranked{
      masks, read_table<int64_t>(call, order, "order", Dtype::kInt64, {masks.runs.count}),
      read_table<int64_t>(call, groups, "groups", Dtype::kInt64, {masks.runs.count}), by_smaller};
  Tensor kept = call.empty(ranked.count(), Dtype::kBool);
  call.backend().coco.suppress(call, ranked, threshold, data_of<uint8_t>(kept));
  return kept;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_measure(Tensor edges, Tensor offsets, Tensor? heights, SymInt? height) -> Tensor");
  library.def(
      "_coco_compare(Tensor a_edges, Tensor a_offsets, Tensor a_extents, Tensor b_edges, "
      "Tensor b_offsets, Tensor b_extents, Tensor? iscrowd, bool paired, float? empty) -> Tensor");
  library.def(
      "_coco_suppress(Tensor edges, Tensor offsets, Tensor extents, Tensor order, "
      "float threshold, Tensor? groups, bool by_smaller=False) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_measure", RLE_BOX(&measure));
  library.impl("_coco_compare", RLE_BOX(&compare));
  library.impl("_coco_suppress", RLE_BOX(&suppress));
}

}  // namespace rle::ops
