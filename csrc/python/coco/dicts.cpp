// Converts between COCO's dicts and the arrays of edges that the operators take.
#include <memory>

#include "core/coco/merge.h"
#include "python/coco/bindings.h"
#include "python/coco/parser.h"

namespace rle::python {
namespace {

py::tuple read_dicts(py::handle dicts, std::string_view name) {
  const DictParser parser(dicts, name);
  const ParsedMasks masks = parser.parse_all();
  Array<int64_t> sizes({parser.count(), int64_t{2}});
  auto* each = reinterpret_cast<coco::Size*>(sizes.mutable_data());
  for (int64_t mask = 0; mask < parser.count(); ++mask) each[mask] = parser.size(mask);
  return py::make_tuple(
      Array<int32_t>(masks.edges.size(), reinterpret_cast<const int32_t*>(masks.edges.data())),
      Array<int64_t>(std::ssize(masks.offsets), masks.offsets.data()), sizes);
}

// The strings of several masks, concatenated. It does not need the GIL.
class Strings {
 public:
  Strings(const coco::MaskList& masks, const coco::Size* sizes) : offsets_(masks.count + 1) {
    std::vector<coco::MaskRuns> runs(masks.count);  // Offsets are read once, as they size the text.
    int64_t capacity = 0;
    for (int64_t mask = 0; mask < masks.count; ++mask) {
      runs[mask] = masks[mask];
      capacity += coco::max_characters(runs[mask]);
    }
    text_ = std::make_unique_for_overwrite<char[]>(capacity);
    for (int64_t mask = 0; mask < masks.count; ++mask) {
      const int64_t pixels = coco::checked_pixels(sizes[mask].height, sizes[mask].width);
      offsets_[mask + 1] =
          offsets_[mask] + coco::write_string(runs[mask], pixels, text_.get() + offsets_[mask]);
    }
  }

  std::string_view operator[](int64_t mask) const {
    return {text_.get() + offsets_[mask], text_.get() + offsets_[mask + 1]};
  }

 private:
  std::vector<int64_t> offsets_;
  std::unique_ptr<char[]> text_;
};

py::list dicts_of(const coco::MaskList& masks, const coco::Size* sizes) {
  const Strings strings = without_gil([&] { return Strings(masks, sizes); });
  py::list dicts(masks.count);
  for (int64_t mask = 0; mask < masks.count; ++mask)
    dicts[mask] = new_dict(sizes[mask], py::str(strings[mask]));
  return dicts;
}

py::list counts_of(coco::MaskRuns runs, int64_t pixels) {
  const int64_t edges = 2 * runs.count;
  py::list counts(edges + (edges == 0 || runs.edges[edges - 1] < pixels ? 1 : 0));
  int64_t reached = 0;
  for (int64_t index = 0; index < std::ssize(counts); ++index) {
    const int64_t edge = index < edges ? runs.edges[index] : pixels;
    PyList_SET_ITEM(counts.ptr(), index,
                    py::int_(edge - std::exchange(reached, edge)).release().ptr());
  }
  return counts;
}

py::list write_dicts(const Array<int32_t>& edges, const Array<int64_t>& offsets,
                     const Array<int64_t>& sizes, bool compressed) {
  const coco::MaskList masks = mask_list(edges, offsets);
  const coco::Size* each = size_list(sizes, masks.count);
  if (compressed) return dicts_of(masks, each);
  py::list dicts(masks.count);
  for (int64_t mask = 0; mask < masks.count; ++mask) {
    dicts[mask] =
        new_dict(each[mask], counts_of(masks[mask], each[mask].height * each[mask].width));
  }
  return dicts;
}

py::object write_merged(const Array<int32_t>& edges, const Array<int64_t>& offsets, int64_t height,
                        int64_t width, bool intersect) {
  const coco::MaskList masks = mask_list(edges, offsets);
  if (masks.count == 0) refuse("m must have at least one mask to merge, but is empty");
  coco::EdgeList merged;
  without_gil([&] { coco::merge(masks, intersect, merged); });
  const int64_t bounds[] = {0, merged.size()};
  const coco::Size size{height, width};
  return dicts_of({merged.data(), merged.size(), bounds, 1}, &size)[0];
}

}  // namespace

void bind_coco_dicts(py::module_& module) {
  module.def("read_coco_dicts", &read_dicts);
  module.def("write_coco_dicts", &write_dicts, py::arg("edges"), py::arg("offsets"),
             py::arg("sizes"), py::arg("compressed") = true);
  module.def("merge_coco_masks", &write_merged);
}

}  // namespace rle::python
