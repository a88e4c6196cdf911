// The two steps of rle.coco.MaskAP. Python holds the matches between them, as bytes.
#include <pybind11/stl.h>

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

template <class Record>
py::bytes bytes_of_records(const std::vector<Record>& records) {
  if (records.empty()) return {};
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(Record)};
}

// Python aligns the contents of bytes as it does a pointer.
template <class Record>
std::span<const Record> records_in(const py::bytes& bytes) {
  const std::string_view view = bytes;
  if (view.size() % sizeof(Record) != 0) refuse("the stored matches are damaged");
  return {reinterpret_cast<const Record*>(view.data()), view.size() / sizeof(Record)};
}

py::tuple match_masks(int64_t height, int64_t width, const InstanceArrays& predictions,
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
  const coco::Matches matches =
      without_gil([&] { return coco::match_image(image, {lvis, boundary}); });
  return py::make_tuple(bytes_of_records(matches.outcomes), bytes_of_records(matches.counts));
}

// Returns the labels, and for each the rows of its ClassScores.
py::tuple score_matches(const std::vector<std::pair<py::bytes, py::bytes>>& images,
                        const std::vector<int64_t>& labels) {
  std::vector<coco::MatchesView> views;
  views.reserve(images.size());
  for (const auto& [outcomes, counts] : images) {
    views.push_back({records_in<coco::Outcome>(outcomes), records_in<coco::ObjectCount>(counts)});
  }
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
