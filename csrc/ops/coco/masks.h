// The arguments and results of the operators on masks. See Note [Edges] in core/coco/edges.h.
#pragma once

#include <algorithm>
#include <tuple>

#include "core/coco/kernels.h"
#include "core/errors.h"
#include "ops/dense.h"

namespace rle::ops {

// Stands for any size in a shape.
inline constexpr int64_t kAny = -1;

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

// Null if it is not given.
template <class T>
const T* read_table(const Call& call, OptionalTensor& tensor, const char* name, Dtype dtype,
                    const Shape& shape) {
  return tensor ? read_table<T>(call, *tensor, name, dtype, shape) : nullptr;
}

// Edges travel as int32, since torch can do little with uint32.
inline coco::MaskList read_masks(const Call& call, Tensor& edges, Tensor& offsets) {
  const auto* edge_data = read_table<uint32_t>(call, edges, "edges", Dtype::kInt32, {kAny});
  const auto* offset_data = read_table<int64_t>(call, offsets, "offsets", Dtype::kInt64, {kAny});
  if (offsets.numel() == 0) refuse("offsets must have an entry more than there are masks");
  check_item_count(offsets.numel() - 1, "masks");
  return {edge_data, edges.numel(), offset_data, offsets.numel() - 1};
}

inline coco::MeasuredMasks read_measured(const Call& call, Tensor& edges, Tensor& offsets,
                                         Tensor& extents) {
  const coco::MaskList runs = read_masks(call, edges, offsets);
  return {runs, read_table<coco::Extent>(call, extents, "extents", Dtype::kInt64,
                                         {runs.count, coco::kExtentColumns})};
}

// A height and a width for each of `count` masks, or else the `size` of all.
inline coco::Sizes read_sizes(const Call& call, OptionalTensor& each, const Shape& size,
                              int64_t count) {
  if (size.size() != 2) refuse("size must be a height and a width, but got ", shape_text(size));
  coco::checked_pixels(size[0], size[1]);
  return {read_table<coco::Size>(call, each, "sizes", Dtype::kInt64, {count, 2}),
          {size[0], size[1]}};
}

using EdgesAndOffsets = std::tuple<Tensor, Tensor>;

// Calls make(offsets, allocate), which are as a kernel that makes `count` masks takes them.
template <class Make>
EdgesAndOffsets new_masks(const Call& call, int64_t count, const Make& make) {
  const Tensor offsets = call.empty(count + 1, Dtype::kInt64);
  Tensor edges;
  make(data_of<int64_t>(offsets), coco::AllocateEdges([&](int64_t size) {
         edges = call.empty(size, Dtype::kInt32);
         return data_of<uint32_t>(edges);
       }));
  return {edges, offsets};
}

inline EdgesAndOffsets generate(Call& call, const coco::Generation& task) {
  return new_masks(call, task.count, [&](int64_t* offsets, const coco::AllocateEdges& allocate) {
    call.backend().coco.generate(call, task, offsets, allocate);
  });
}

// The number of results where masks go pair by pair. A batch of one serves for all.
inline int64_t paired_count(const coco::MaskList& a, const coco::MaskList& b) {
  if (a.count != b.count && a.count != 1 && b.count != 1) {
    refuse("masks go pair by pair, so there must be as many of each or one, but got ", a.count,
           " and ", b.count);
  }
  return a.count == 1 ? b.count : a.count;
}

}  // namespace rle::ops
