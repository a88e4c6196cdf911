// The operators on masks that only the CPU has. Python brings the runs there and back.
#include "core/coco/components.h"
#include "core/coco/labels.h"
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
    return new_masks(call_, masks_.count,
                     [&](int64_t* offsets, const coco::AllocateEdges& allocate) {
                       cpu::collect_masks(call_, masks_.count, bytes(), offsets, allocate, [&] {
                         return [&, worker = Worker(), copy = coco::EdgeList()](
                                    int64_t mask, coco::EdgeList& edges) mutable {
                           step(worker, checked_copy(mask, copy), sizes_[mask], edges);
                         };
                       });
                     });
  }

  std::tuple<Tensor, Tensor, Tensor> split(bool diagonal) const {
    const cpu::Collected parts(call_, masks_.count, bytes(), [&] {
      return [&, worker = coco::Components(), copy = coco::EdgeList()](
                 int64_t mask, coco::EdgeList& edges, std::vector<int64_t>& ends) mutable {
        worker.split(checked_copy(mask, copy), sizes_[mask], diagonal, edges, ends);
      };
    });
    check_item_count(parts.masks(), "the parts");
    const auto [edges, offsets] = new_masks(
        call_, parts.masks(), [&](int64_t* part_offsets, const coco::AllocateEdges& allocate) {
          parts.write(part_offsets, allocate);
        });
    const Tensor owners = call_.empty(parts.masks(), Dtype::kInt64);
    auto* next = data_of<int64_t>(owners);
    for (int64_t mask = 0; mask < masks_.count; ++mask)
      next = std::fill_n(next, parts.masks_of(mask), mask);
    return {edges, offsets, owners};
  }

 private:
  // These steps size their tables by the edges, so wrong ones could take any amount of memory. No
  // other thread can write the copy after its check.
  coco::MaskRuns checked_copy(int64_t mask, coco::EdgeList& copy) const {
    const auto [height, width] = sizes_[mask];
    copy.clear();
    copy.add_mask(masks_[mask]);
    coco::require_unchanged(copy.data(), copy.size(), coco::checked_pixels(height, width));
    return copy.only_mask();
  }

  int64_t bytes() const { return 2 * masks_.edge_count * coco::kBytesPerEdge; }

  Call call_;
  coco::MaskList masks_;
  coco::Sizes sizes_;
};

// In the order of _STEPS in rle/coco/_morphology.py.
enum class HostStep : uint8_t {
  kTranspose,
  kDilate,
  kErode,
  kRemoveSmall,
  kFillHoles,
  kRemoveSmallRegions,
  kDilateByDisk,
  kErodeByDisk,
};

// `amount` is a radius or an area. With `diagonal`, pixels that share a corner touch.
EdgesAndOffsets morph_masks(Tensor edges, Tensor offsets, OptionalTensor sizes, const Shape& size,
                            int64_t code, int64_t amount, bool diagonal) {
  using enum HostStep;
  if (code < 0 || code > static_cast<int64_t>(kErodeByDisk)) refuse("step is unknown: ", code);
  const auto step = static_cast<HostStep>(code);
  if (amount < 0) refuse("amount must be at least 0, but got ", amount);
  const HostMasks masks(edges, offsets, sizes, size);
  if (step <= kErode || step >= kDilateByDisk) {
    return masks.each<coco::Morphology>(
        [=](auto& worker, coco::MaskRuns runs, coco::Size mask_size, coco::EdgeList& out) {
          if (step == kTranspose) return worker.transpose(runs, mask_size, out);
          if (step == kDilate) return worker.dilate(runs, mask_size, amount, out);
          if (step == kErode) return worker.erode(runs, mask_size, amount, out);
          if (step == kDilateByDisk) return worker.dilate_by_disk(runs, mask_size, amount, out);
          worker.erode_by_disk(runs, mask_size, amount, out);
        });
  }
  return masks.each<coco::Components>(
      [=](auto& worker, coco::MaskRuns runs, coco::Size mask_size, coco::EdgeList& out) {
        if (step == kRemoveSmall)
          return worker.remove_small(runs, mask_size, diagonal, amount, out);
        if (step == kFillHoles) return worker.fill_holes(runs, mask_size, diagonal, amount, out);
        worker.remove_small_regions(runs, mask_size, amount, out);
      });
}

std::tuple<Tensor, Tensor, Tensor> split_masks(Tensor edges, Tensor offsets, OptionalTensor sizes,
                                               const Shape& size, bool diagonal) {
  return HostMasks(edges, offsets, sizes, size).split(diagonal);
}

// Makes a mask of the runs of each label. Also gives the index of each mask's first run.
std::tuple<Tensor, Tensor, Tensor> group_runs(Tensor labels, Tensor ends,
                                              std::optional<int64_t> skipped) {
  const Call call(labels, "labels");
  const int64_t runs = labels.numel();
  const auto* label = read_table<int64_t>(call, labels, "labels", Dtype::kInt64, {runs});
  const auto* end = read_table<int64_t>(call, ends, "ends", Dtype::kInt64, {runs});
  if (call.device().kind != DeviceKind::kCpu) refuse("labels must be on the CPU for this step");
  coco::checked_pixels(runs, 1);
  const std::vector<uint32_t> order = coco::order_of_labels({label, label + runs}, skipped);

  const Tensor edges = call.empty(2 * std::ssize(order), Dtype::kInt32);
  auto* edge = data_of<uint32_t>(edges);
  std::vector<int64_t> heads;
  for (int64_t at = 0; at < std::ssize(order); ++at) {
    const uint32_t run = order[at];
    if (at == 0 || label[run] != label[order[at - 1]]) heads.push_back(at);
    *edge++ = run == 0 ? 0 : static_cast<uint32_t>(end[run - 1]);
    *edge++ = static_cast<uint32_t>(end[run]);
  }
  const int64_t count = std::ssize(heads);
  const Tensor offsets = call.empty(count + 1, Dtype::kInt64);
  const Tensor first_runs = call.empty(count, Dtype::kInt64);
  std::ranges::transform(heads, data_of<int64_t>(offsets), [](int64_t at) { return 2 * at; });
  std::ranges::transform(heads, data_of<int64_t>(first_runs),
                         [&](int64_t at) { return order[at]; });
  data_of<int64_t>(offsets)[count] = edges.numel();
  return {edges, offsets, first_runs};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_coco_morph(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, int step, "
      "SymInt amount, bool diagonal) -> (Tensor, Tensor)");
  library.def(
      "_coco_split(Tensor edges, Tensor offsets, Tensor? sizes, SymInt[] size, bool diagonal) "
      "-> (Tensor, Tensor, Tensor)");
  library.def("_coco_group(Tensor labels, Tensor ends, int? skipped) -> (Tensor, Tensor, Tensor)");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_coco_morph", RLE_BOX(&morph_masks));
  library.impl("_coco_split", RLE_BOX(&split_masks));
  library.impl("_coco_group", RLE_BOX(&group_runs));
}

}  // namespace rle::ops
