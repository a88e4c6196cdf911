// The operators on masks that only the CPU has. Python brings the runs there and back.
#include "core/coco/components.h"
#include "core/coco/morphology.h"
#include "cpu/coco/collect.h"
#include "ops/coco/masks.h"

namespace rle::ops {
namespace {

class HostMasks {
 public:
  HostMasks(Tensor& edges, Tensor& offsets, OptionalTensor& sizes, const Shape& size)
      : call_(edges, "masks"),
        masks_(read_masks(call_, edges, offsets)),
        sizes_(read_sizes(call_, sizes, size, masks_.count)) {
    if (call_.device().kind != DeviceKind::kCpu) refuse("masks must be on the CPU for this step");
  }

  // Calls step(worker, runs, size, edges) for each mask. Each thread has a Worker of its own.
  template <class Worker, class Step>
  EdgesAndOffsets each(const Step& step) const {
    return new_masks(
        call_, masks_.count, [&](int64_t* offsets, const coco::AllocateEdges& allocate) {
          cpu::collect_masks(call_, masks_.count, bytes(), offsets, allocate, [&] {
            return [&, worker = Worker()](int64_t mask, coco::EdgeList& edges) mutable {
              step(worker, masks_[mask], sizes_[mask], edges);
            };
          });
        });
  }

  std::tuple<Tensor, Tensor, Tensor> split(bool diagonal) const {
    const cpu::Collected parts(call_, masks_.count, bytes(), [&] {
      return [&, worker = coco::Components()](int64_t mask, coco::EdgeList& edges,
                                              std::vector<int64_t>& ends) mutable {
        worker.split(masks_[mask], sizes_[mask], diagonal, edges, ends);
      };
    });
    check_item_count(parts.masks(), "the parts");
    const auto [edges, offsets] = new_masks(
        call_, parts.masks(),
        [&](int64_t* own, const coco::AllocateEdges& allocate) { parts.write(own, allocate); });
    const Tensor owners = call_.empty(parts.masks(), Dtype::kInt64);
    auto* next = data_of<int64_t>(owners);
    for (int64_t mask = 0; mask < masks_.count; ++mask)
      next = std::fill_n(next, parts.masks_of(mask), mask);
    return {edges, offsets, owners};
  }

 private:
  int64_t bytes() const { return 2 * masks_.edge_count * coco::kBytesPerEdge; }

  Call call_;
  coco::MaskList masks_;
  coco::Sizes sizes_;
};

EdgesAndOffsets transpose_masks(Tensor edges, Tensor offsets, OptionalTensor sizes,
                                const Shape& size) {
  return HostMasks(edges, offsets, sizes, size)
      .each<coco::Morphology>([](auto& worker, coco::MaskRuns runs, coco::Size own,
                                 coco::EdgeList& out) { worker.transpose(runs, own, out); });
}

// A negative radius erodes.
EdgesAndOffsets grow_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                           int64_t radius) {
  return HostMasks(edges, offsets, sizes, size)
      .each<coco::Morphology>(
          [=](auto& worker, coco::MaskRuns runs, coco::Size own, coco::EdgeList& out) {
            if (radius >= 0) return worker.dilate(runs, own, radius, out);
            worker.erode(runs, own, -greater(radius, -kInt64Max), out);
          });
}

// Fills the holes of at most `area` pixels, or drops the parts of fewer.
EdgesAndOffsets clean_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                            bool holes, int64_t area, bool diagonal) {
  return HostMasks(edges, offsets, sizes, size)
      .each<coco::Components>(
          [=](auto& worker, coco::MaskRuns runs, coco::Size own, coco::EdgeList& out) {
            if (holes) return worker.fill_holes(runs, own, diagonal, area, out);
            worker.remove_small(runs, own, diagonal, area, out);
          });
}

std::tuple<Tensor, Tensor, Tensor> split_masks(Tensor edges, Tensor offsets, OptionalTensor sizes,
                                               const Shape& size, bool diagonal) {
  return HostMasks(edges, offsets, sizes, size).split(diagonal);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_transpose(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size) "
      "-> (Tensor, Tensor)");
  library.def(
      "_coco_grow(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, SymInt radius) "
      "-> (Tensor, Tensor)");
  library.def(
      "_coco_clean(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, bool holes, "
      "SymInt area, bool diagonal) -> (Tensor, Tensor)");
  library.def(
      "_coco_split(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, bool diagonal) "
      "-> (Tensor, Tensor, Tensor)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_transpose", RLE_BOX(&transpose_masks));
  library.impl("_coco_grow", RLE_BOX(&grow_masks));
  library.impl("_coco_clean", RLE_BOX(&clean_masks));
  library.impl("_coco_split", RLE_BOX(&split_masks));
}

}  // namespace rle::ops
