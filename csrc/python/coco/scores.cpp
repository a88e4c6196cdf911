// The two steps of rle.coco.MaskAP. Python holds the matches between them, as bytes.
#include <pybind11/stl.h>

#include "core/coco/matching.h"
#include "core/coco/precision.h"
#include "python/coco/bindings.h"
#include "python/coco/objects.h"

namespace rle::python {
namespace {

template <class T>
const T* one_per_mask(const Array<T>& array, const coco::MaskList& masks, const char* name) {
  if (array.size() != masks.count) refuse(name, " must have an entry for each mask");
  return array.data();
}

// The edges, offsets, labels and areas of the predictions or of the objects.
using InstanceArrays =
    std::tuple<Array<int32_t>, Array<int64_t>, Array<int64_t>, std::optional<Array<double>>>;

coco::Instances read_instances(const InstanceArrays& arrays) {
  const auto& [edges, offsets, labels, areas] = arrays;
  const coco::MaskList masks = mask_list(edges, offsets);
  return {masks, one_per_mask(labels, masks, "labels"),
          areas ? one_per_mask(*areas, masks, "areas") : nullptr};
}

py::bytes match_masks(int64_t height, int64_t width, const InstanceArrays& predictions,
                      const Array<double>& scores, const InstanceArrays& objects,
                      const std::optional<Array<bool>>& optional,
                      const std::vector<int64_t>& absent, const std::vector<int64_t>& incomplete,
                      bool lvis, bool boundary) {
  coco::checked_pixels(height, width);
  const coco::Instances found = read_instances(predictions);
  const coco::Instances wanted = read_instances(objects);
  const coco::ScoredImage image{
      .size = {height, width},
      .predictions = found,
      .scores = one_per_mask(scores, found.masks, "scores"),
      .objects = wanted,
      .optional = optional ? one_per_mask(*optional, wanted.masks, "flags") : nullptr,
      .absent = absent,
      .incomplete = incomplete};
  return without_gil([&] { return coco::match_image(image, {lvis, boundary}); });
}

// Returns the labels, and for each the rows of its ClassScores.
py::tuple score_matches(const std::vector<py::bytes>& images, const std::vector<int64_t>& labels) {
  const std::vector<std::string_view> views(images.begin(), images.end());
  const coco::Scores scores = without_gil([&] { return coco::score_classes(views, labels); });
  const int64_t classes = std::ssize(scores.labels);
  constexpr int64_t kRows = sizeof(coco::ClassScores) / sizeof(coco::ClassScores::Row);
  return py::make_tuple(Array<int64_t>(classes, scores.labels.data()),
                        Array<double>({classes, kRows, int64_t{coco::kIouThresholds}},
                                      reinterpret_cast<const double*>(scores.classes.data())));
}

}  // namespace

void bind_coco_scores(py::module_& module) {
  module.def("match_coco_masks", &match_masks);
  module.def("score_coco_matches", &score_matches);
}

}  // namespace rle::python
