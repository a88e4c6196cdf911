// Polygons, boxes and Kaggle's pairs, to and from the arrays of edges that the operators take.
#include "core/coco/merge.h"
#include "core/coco/outlines.h"
#include "core/coco/pairs.h"
#include "core/coco/polygons.h"
#include "core/coco/rings.h"
#include "python/coco/bindings.h"
#include "python/coco/objects.h"

namespace rle::python {
namespace {

// Calls make(mask, edges) for each mask, without the GIL. Returns the edges and the offsets.
template <class Make>
py::tuple make_masks(int64_t count, std::string_view name, const Make& make) {
  Array<int64_t> offsets(count + 1);
  int64_t* ends = offsets.mutable_data();
  ends[0] = 0;
  coco::EdgeList edges;
  without_gil([&] {
    for_each_mask(count, name, [&](int64_t mask) {
      make(mask, edges);
      ends[mask + 1] = edges.size();
    });
  });
  return py::make_tuple(
      Array<int32_t>(edges.size(), reinterpret_cast<const int32_t*>(edges.data())), offsets);
}

// The union of RLE dicts, and of rings that lie end to end.
struct Segmentation {
  std::vector<Rle> rles;
  std::vector<double> numbers;
  std::vector<int64_t> ends;

  void add_dict(py::handle dict, coco::Size size) {
    const Rle& rle = rles.emplace_back(read_dict(dict));
    if (rle.height != size.height || rle.width != size.width) {
      refuse("its size must be [", size.height, ", ", size.width, "], but is [", rle.height, ", ",
             rle.width, "]");
    }
  }

  // Returns how many numbers it has.
  int64_t add_ring(py::handle ring) {
    const int64_t before = std::ssize(numbers);
    read_ring(ring, numbers);
    ends.push_back(std::ssize(numbers));
    return ends.back() - before;
  }

  void draw(coco::Rasterizer& rasterizer, coco::Size size, coco::EdgeList& edges) const {
    if (rles.empty()) return rasterizer.draw_rings(numbers, ends, size, edges);
    if (rles.size() == 1 && ends.empty()) return rles[0].read(edges);
    coco::EdgeList parts;
    rasterizer.draw_rings(numbers, ends, size, parts);
    std::vector<int64_t> offsets{0, parts.size()};
    for (const Rle& rle : rles) {
      rle.read(parts);
      offsets.push_back(parts.size());
    }
    coco::merge({parts.data(), parts.size(), offsets.data(), std::ssize(rles) + 1}, false, edges);
  }
};

Segmentation read_segmentation(py::handle object, coco::Size size) {
  Segmentation segmentation;
  if (object.is_none()) return segmentation;
  if (is_mapping(object)) {
    segmentation.add_dict(object, size);
    return segmentation;
  }
  if (is_empty_cell(object)) return segmentation;
  const py::object list = to_builtin(object);
  if (!is_list(list)) {
    throw py::type_error(
        concat("expected a list of rings, an RLE dict or None, but got ", type_name(object)));
  }
  const py::tuple items = items_of(list);
  if (are_points(object, items)) {
    segmentation.add_ring(items);
    return segmentation;
  }
  int64_t longest = 0;
  for (const py::handle item : items) {
    if (PyFloat_Check(item.ptr()) || PyLong_Check(item.ptr())) {
      refuse("expected a list of rings, but got a list of numbers. Put a single ring in a list, ",
             "and give boxes to Masks.from_boxes");
    }
    if (is_mapping(item)) {
      segmentation.add_dict(item, size);
    } else {
      longest = max_of(longest, segmentation.add_ring(item));
    }
  }
  if (segmentation.rles.empty()) require_a_ring(longest);
  return segmentation;
}

py::tuple read_segmentations(const py::tuple& objects, const Array<int64_t>& sizes) {
  const int64_t count = std::ssize(objects);
  const coco::Size* each = size_list(sizes, count);
  std::vector<Segmentation> all;
  all.reserve(count);
  for_each_mask(count, "segmentations",
                [&](int64_t mask) { all.push_back(read_segmentation(objects[mask], each[mask])); });
  coco::Rasterizer rasterizer;
  return make_masks(count, "segmentations", [&](int64_t mask, coco::EdgeList& edges) {
    all[mask].draw(rasterizer, each[mask], edges);
  });
}

py::tuple read_boxes(const Array<double>& boxes, const Array<int64_t>& sizes) {
  const int64_t count = boxes.size() / 4;
  const coco::Size* each = size_list(sizes, count);
  const double* numbers = boxes.data();
  return make_masks(count, "boxes", [&](int64_t mask, coco::EdgeList& edges) {
    coco::draw_box(std::span<const double, 4>(numbers + 4 * mask, 4), each[mask], edges);
  });
}

std::string read_text(py::handle object) {
  if (PyBytes_Check(object.ptr())) return object.cast<std::string>();
  if (PyUnicode_Check(object.ptr())) return read_text(object.attr("encode")("utf-8", "replace"));
  // A column that holds nothing but "-1" is read from a table as numbers.
  if (is_empty_cell(object) || whole_number(object) == -1) return {};
  throw py::type_error(concat("expected text, None or NaN, but got ", short_text(object)));
}

py::tuple read_texts(const py::tuple& objects, const Array<int64_t>& sizes, bool relative) {
  const int64_t count = std::ssize(objects);
  const coco::Size* each = size_list(sizes, count);
  std::vector<std::string> texts;
  for_each_mask(count, "texts", [&](int64_t mask) { texts.push_back(read_text(objects[mask])); });
  return make_masks(count, "texts", [&](int64_t mask, coco::EdgeList& edges) {
    coco::read_pairs(texts[mask], each[mask].height * each[mask].width, edges, relative);
  });
}

py::list write_texts(const Array<int32_t>& edges, const Array<int64_t>& offsets, bool relative) {
  const coco::MaskList masks = mask_list(edges, offsets);
  py::list texts(masks.count);
  for (int64_t mask = 0; mask < masks.count; ++mask)
    texts[mask] = py::str(coco::write_pairs(masks[mask], relative));
  return texts;
}

py::list write_polygons(const Array<int32_t>& edges, const Array<int64_t>& offsets,
                        const Array<int64_t>& sizes, double tolerance, bool join) {
  const coco::MaskList masks = mask_list(edges, offsets);
  const coco::Size* each = size_list(sizes, masks.count);
  py::list polygons;
  for (int64_t mask = 0; mask < masks.count; ++mask) {
    coco::Outlines outlines = coco::trace_outlines(masks[mask], each[mask]);
    if (tolerance > 0) outlines = coco::simplify_rings(outlines, tolerance);
    if (join) outlines = coco::join_rings(outlines);
    py::list rings;
    int64_t next = 0;
    for (const int64_t end : outlines.ends) {
      const py::list ring(end - next);
      for (Py_ssize_t index = 0; next < end; ++index) {
        PyList_SET_ITEM(ring.ptr(), index, py::int_(outlines.numbers[next++]).release().ptr());
      }
      rings.append(ring);
    }
    polygons.append(rings);
  }
  return polygons;
}

}  // namespace

void bind_coco_shapes(py::module_& module) {
  module.def("read_coco_segmentations", &read_segmentations);
  module.def("read_coco_boxes", &read_boxes);
  module.def("read_coco_pairs", &read_texts);
  module.def("write_coco_pairs", &write_texts);
  module.def("write_coco_polygons", &write_polygons);
}

}  // namespace rle::python
