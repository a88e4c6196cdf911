// The operators that make masks from masks, on their device. See Note [Generators].
#include "ops/coco/masks.h"

namespace rle::ops {
namespace {

coco::Logic read_logic(int64_t table) {
  using enum coco::Logic;
  for (const coco::Logic logic : {kNot, kMinus, kXor, kAnd, kOr}) {
    if (table == static_cast<int64_t>(logic)) return logic;
  }
  refuse("logic is unknown: ", table);
}

// Each row of `pairs` names a mask of `a` and one of `b`. Without it, they go pair by pair.
EdgesAndOffsets combine_masks(Tensor a_edges, Tensor a_offsets, Tensor b_edges, Tensor b_offsets,
                              OptionalTensor sizes, const Shape& size, int64_t logic,
                              OptionalTensor pairs) {
  Call call(a_edges, "a");
  const coco::MaskList a = read_masks(call, a_edges, a_offsets);
  const coco::MaskList b = read_masks(call, b_edges, b_offsets);
  const auto* table = read_table<int64_t>(call, pairs, "pairs", Dtype::kInt64, {kAny, 2});
  const int64_t count = pairs ? pairs->numel() / 2 : paired_count(a, b);
  check_item_count(count, "masks");
  const coco::Combine combine =
      pairs ? coco::Combine{{a, 0, 2, table}, {b, 1, 2, table}, read_logic(logic)}
            : coco::Combine{{a, 0, 1}, {b, 0, 1}, read_logic(logic)};
  const auto all_edges = [&](const coco::MaskList& side) {
    return side.edge_count * (side.count == 1 ? count : 1);
  };
  return generate(call, {combine, count, read_sizes(call, sizes, size, count),
                         (all_edges(a) + all_edges(b)) / 2});
}

// Halves the number of masks in each round.
EdgesAndOffsets merge_masks(Tensor edges, Tensor offsets, const Shape& size, bool intersect) {
  Call call(edges, "masks");
  OptionalTensor none;
  const coco::Sizes sizes = read_sizes(call, none, size, 0);
  const coco::Logic logic = intersect ? coco::Logic::kAnd : coco::Logic::kOr;
  do {
    const coco::MaskList masks = read_masks(call, edges, offsets);
    if (masks.count == 0) {  // As with torch's `any` and `all`, that leaves nothing or everything.
      const coco::Combine nothing{
          {masks, 0, 0}, {masks, 0, 0}, intersect ? coco::Logic::kNot : logic};
      return generate(call, {nothing, 1, sizes, 0});
    }
    std::tie(edges, offsets) = generate(call, {coco::Combine{{masks, 0, 2}, {masks, 1, 2}, logic},
                                               ceil_div(masks.count, 2), sizes, masks.edge_count});
  } while (offsets.numel() > 2);
  return {edges, offsets};
}

EdgesAndOffsets crop_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                           OptionalTensor corners, int64_t top, int64_t left,
                           OptionalTensor new_sizes, const Shape& new_size) {
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  const coco::Crop crop{
      masks,
      read_sizes(call, sizes, size, masks.count),
      read_table<int64_t>(call, corners, "corners", Dtype::kInt64, {masks.count, 2}),
      top,
      left,
      {}};
  return generate(call, {crop, masks.count, read_sizes(call, new_sizes, new_size, masks.count),
                         masks.edge_count});
}

EdgesAndOffsets flip_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                           bool horizontal) {
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  return generate(call, {coco::Flip{masks, horizontal}, masks.count,
                         read_sizes(call, sizes, size, masks.count), masks.edge_count});
}

EdgesAndOffsets resize_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                             const Shape& new_size, bool exact) {
  using coco::Resize;
  using enum coco::Sampling;
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  const coco::Sizes from = read_sizes(call, sizes, size, masks.count);
  OptionalTensor none;
  const coco::Sizes to = read_sizes(call, none, new_size, masks.count);
  const bool large = to.common.height + to.common.width > 128;
  const coco::Generator resize = !exact  ? coco::Generator(Resize<kNearest>{masks, from})
                                 : large ? coco::Generator(Resize<kNearestExactLarge>{masks, from})
                                         : coco::Generator(Resize<kNearestExact>{masks, from});
  return generate(call, {resize, masks.count, to, 2 * masks.edge_count});
}

// There is one matrix for all masks, or one for each.
EdgesAndOffsets warp_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                           Tensor matrices, const Shape& new_size) {
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  const bool shared = matrices.numel() == 6;
  const coco::Affine affine{masks, read_sizes(call, sizes, size, masks.count),
                            read_table<double>(call, matrices, "matrices", Dtype::kFloat64,
                                               {shared ? 1 : masks.count, 2, 3}),
                            shared ? 0 : 6};
  OptionalTensor none;
  return generate(call, {affine, masks.count, read_sizes(call, none, new_size, masks.count),
                         16 * masks.edge_count});
}

Tensor paint_masks(Tensor edges, Tensor offsets, const Shape& size, Tensor ids) {
  Call call(edges, "masks");
  const coco::MaskList masks = read_masks(call, edges, offsets);
  OptionalTensor none;
  const auto [height, width] = read_sizes(call, none, size, 0).common;
  const Dtype dtype = dtype_of(ids, "ids");
  if (width_of(dtype) > 8) refuse("ids must have at most 8 bytes each, but got ", name_of(dtype));
  const char* id_data = read_table<char>(call, ids, "ids", dtype, {masks.count + 1});
  Tensor labels = call.empty(Shape{height, width}, dtype);
  if (labels.numel() > 0) {
    const Column palette{const_cast<char*>(id_data), 1, dtype};
    call.backend().coco.paint(call, {masks, {height, width}, palette, data_of<char>(labels)});
  }
  return labels;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_combine(Tensor a_edges, Tensor a_offsets, Tensor b_edges, Tensor b_offsets, "
      "Tensor? sizes, SymInt[] size, int logic, Tensor? pairs=None) -> (Tensor, Tensor)");
  library.def(
      "_coco_merge(Tensor edges, Tensor offsets, SymInt[] size, bool intersect) -> (Tensor, "
      "Tensor)");
  library.def(
      "_coco_crop(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, Tensor? corners, "
      "SymInt top, SymInt left, Tensor? new_sizes, SymInt[] new_size) "
      "-> (Tensor, Tensor)");
  library.def(
      "_coco_flip(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, bool horizontal) "
      "-> (Tensor, Tensor)");
  library.def(
      "_coco_resize(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, SymInt[] new_size, "
      "bool exact) -> (Tensor, Tensor)");
  library.def(
      "_coco_affine(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, Tensor matrices, "
      "SymInt[] new_size) -> (Tensor, Tensor)");
  library.def(
      "_coco_paint(Tensor edges, Tensor offsets, SymInt[] size, Tensor ids) "
      "-> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_combine", RLE_BOX(&combine_masks));
  library.impl("_coco_merge", RLE_BOX(&merge_masks));
  library.impl("_coco_crop", RLE_BOX(&crop_masks));
  library.impl("_coco_flip", RLE_BOX(&flip_masks));
  library.impl("_coco_resize", RLE_BOX(&resize_masks));
  library.impl("_coco_affine", RLE_BOX(&warp_masks));
  library.impl("_coco_paint", RLE_BOX(&paint_masks));
}

}  // namespace rle::ops
