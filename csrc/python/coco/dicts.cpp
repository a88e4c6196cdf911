// Converts between COCO's dicts and the arrays of edges that the operators take.
#include <memory>

#include "core/coco/geometry.h"
#include "core/coco/merge.h"
#include "python/coco/bindings.h"
#include "python/coco/objects.h"

namespace rle::python {
namespace {

std::vector<Rle> read_all(const py::tuple& dicts, const std::string& name) {
  std::vector<Rle> rles;
  rles.reserve(dicts.size());
  for_each_mask(std::ssize(dicts), name,
                [&](int64_t mask) { rles.push_back(read_dict(dicts[mask])); });
  return rles;
}

py::tuple read_dicts(const py::tuple& dicts, const std::string& name) {
  const std::vector<Rle> rles = read_all(dicts, name);
  const int64_t count = std::ssize(rles);
  int64_t capacity = 0;
  for (const Rle& rle : rles) capacity += rle.max_edges();

  Array<int32_t> oversized(capacity);
  Array<int64_t> offsets(count + 1);
  Array<int64_t> sizes({count, int64_t{2}});
  auto* edge_data = reinterpret_cast<uint32_t*>(oversized.mutable_data());
  int64_t* offset_data = offsets.mutable_data();
  int64_t* size_data = sizes.mutable_data();
  offset_data[0] = 0;
  without_gil([&] {
    for_each_mask(count, name, [&](int64_t mask) {
      offset_data[mask + 1] = offset_data[mask] + rles[mask].read(edge_data + offset_data[mask]);
      size_data[2 * mask] = rles[mask].height;
      size_data[2 * mask + 1] = rles[mask].width;
    });
  });
  // A copy, since shrinking in place makes the allocator map fresh pages for every call.
  return py::make_tuple(Array<int32_t>(offset_data[count], oversized.data()), offsets, sizes);
}

// The areas, or with `boxes` the extents. One mask at a time stays in the cache.
Array<int64_t> measure_dicts(const py::tuple& dicts, const std::string& name, bool boxes) {
  const std::vector<Rle> rles = read_all(dicts, name);
  const int64_t count = std::ssize(rles);
  Array<int64_t> results =
      boxes ? Array<int64_t>({count, coco::kExtentColumns}) : Array<int64_t>(count);
  int64_t* data = results.mutable_data();
  without_gil([&] {
    coco::EdgeList edges;
    for_each_mask(count, name, [&](int64_t mask) {
      edges.clear();
      rles[mask].read(edges);
      if (boxes) {
        reinterpret_cast<coco::Extent*>(data)[mask] =
            coco::extent_of(edges.only_mask(), rles[mask].height);
      } else {
        data[mask] = coco::area_of(edges.only_mask());
      }
    });
  });
  return results;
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
  module.def("measure_coco_dicts", &measure_dicts);
  module.def("write_coco_dicts", &write_dicts, py::arg("edges"), py::arg("offsets"),
             py::arg("sizes"), py::arg("compressed") = true);
  module.def("merge_coco_masks", &write_merged);
}

}  // namespace rle::python
