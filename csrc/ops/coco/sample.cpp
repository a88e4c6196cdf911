// The operators that sample masks bilinearly. See core/coco/sampling.h.
#include "ops/coco/masks.h"

namespace rle::ops {
namespace {

// A GPU needs many small tasks, and the CPU is faster if it sets up few.
int64_t task_size(const Call& call, int64_t on_cpu, int64_t on_gpu) {
  return call.backend().waits ? on_gpu : on_cpu;
}

Tensor align_rois(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                  Tensor boxes, OptionalTensor index, const Shape& output_size) {
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  const coco::Sizes from = read_sizes(call, sizes, size, masks.count);
  const auto* corners =
      read_table<float>(call, boxes, "boxes", Dtype::kFloat32, {index ? kAny : masks.count, 4});
  const int64_t count = boxes.numel() / 4;
  const auto* picked = read_table<int64_t>(call, index, "index", Dtype::kInt64, {count});
  if (count > 0 && masks.count == 0) refuse("index must name masks, but there are none");
  OptionalTensor none;
  const coco::Size bins = read_sizes(call, none, output_size, 0).common;
  Tensor results = call.empty(Shape{count, bins.height, bins.width}, Dtype::kFloat32);
  if (results.numel() == 0) return results;
  const maps::AlignRois align{
      masks, from, corners, picked, bins, task_size(call, bins.height, 4), data_of<float>(results)};
  call.map(count * align.bands() * bins.width, align);
  return results;
}

// There is one list of points for all masks, or one for each.
Tensor sample_points(Tensor edges, Tensor offsets, Tensor extents, OptionalTensor sizes,
                     const Shape& size, Tensor points) {
  Call call(edges, "masks");
  const auto [masks, boxes] = read_measured(call, edges, offsets, extents);
  const coco::Sizes from = read_sizes(call, sizes, size, masks.count);
  const bool shared = points.dim() == 3 && shape_of(points)[0] == 1;
  const auto* data = read_table<float>(call, points, "points", Dtype::kFloat32,
                                       {shared ? 1 : masks.count, kAny, 2});
  const int64_t count = shape_of(points)[1];
  Tensor results = call.empty(Shape{masks.count, count}, Dtype::kFloat32);
  if (results.numel() == 0) return results;
  const int64_t stride = shared ? 0 : 2 * count;
  const maps::SamplePoints sample{
      masks, boxes, from, data, count, stride, task_size(call, 1024, 1), data_of<float>(results)};
  call.map(masks.count * sample.tasks_per_mask(), sample);
  return results;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_roi_align(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, Tensor boxes, "
      "Tensor? index, SymInt[] output_size) -> Tensor");
  library.def(
      "_coco_sample(Tensor edges, Tensor offsets, Tensor extents, Tensor? sizes, SymInt[] size, "
      "Tensor points) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_roi_align", RLE_BOX(&align_rois));
  library.impl("_coco_sample", RLE_BOX(&sample_points));
}

}  // namespace rle::ops
