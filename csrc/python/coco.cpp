// Converts between COCO's dicts and the arrays of edges that the operators take.
#include "python/coco.h"

#include <pybind11/numpy.h>

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/coco/counts.h"
#include "core/coco/merge.h"
#include "core/errors.h"

namespace rle::python {
namespace {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release unlocked;
  return work();
}

std::string type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::string short_text(py::handle object) {
  return py::module_::import("reprlib").attr("repr")(object).cast<std::string>();
}

bool is_list(py::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

// Arrays, tensors and their scalars become Python's lists and numbers.
py::object to_builtin(py::handle object) {
  if (!is_list(object) && py::hasattr(object, "tolist")) return object.attr("tolist")();
  return py::reinterpret_borrow<py::object>(object);
}

std::optional<int64_t> whole_number(py::handle object) {
  const py::object number =
      PyLong_Check(object.ptr()) ? py::reinterpret_borrow<py::object>(object) : to_builtin(object);
  if (PyFloat_Check(number.ptr())) {
    const double value = PyFloat_AS_DOUBLE(number.ptr());
    if (value != std::floor(value) || std::abs(value) >= 0x1p63) return std::nullopt;
    return static_cast<int64_t>(value);
  }
  if (!PyLong_Check(number.ptr()) || PyBool_Check(number.ptr())) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

// A copy, because converting an item can run Python code that changes the list.
py::tuple items_of(const py::object& list) { return py::tuple(list); }

// One dict's contents, which can be read without the GIL.
struct Rle {
  int64_t height = 0;
  int64_t width = 0;
  int64_t pixels = 0;
  py::object text_owner;  // Null for a list of counts.
  std::string_view text;
  std::vector<int64_t> counts;

  int64_t max_edges() const { return coco::max_edges(std::ssize(text) + std::ssize(counts)); }

  int64_t read(uint32_t* edges) const {
    return text_owner ? coco::read_string(text, pixels, edges)
                      : coco::read_counts(counts, pixels, edges);
  }
};

void read_size(py::handle size, Rle& rle) {
  const py::object list = to_builtin(size);
  std::vector<int64_t> sides;
  if (is_list(list) && py::len(list) == 2) {
    for (const py::handle item : items_of(list)) {
      if (const auto side = whole_number(item)) sides.push_back(*side);
    }
  }
  if (sides.size() != 2) {
    refuse("size must be [height, width] in whole numbers, but got ", short_text(size));
  }
  rle.height = sides[0];
  rle.width = sides[1];
  rle.pixels = coco::checked_pixels(rle.height, rle.width);
}

void read_counts(const py::object& counts, Rle& rle) {
  const bool is_str = PyUnicode_Check(counts.ptr());
  if (PyBytes_Check(counts.ptr()) || (is_str && PyUnicode_IS_ASCII(counts.ptr()))) {
    rle.text_owner = counts;
  } else if (is_str) {
    rle.text_owner = counts.attr("encode")("utf-8", "surrogatepass");  // For the parser to refuse.
  } else if (PyByteArray_Check(counts.ptr()) || PyMemoryView_Check(counts.ptr())) {
    rle.text_owner = py::memoryview(counts).attr("tobytes")();
  }
  if (rle.text_owner) {
    rle.text = rle.text_owner.cast<std::string_view>();
    return;
  }
  const py::object list = to_builtin(counts);
  if (!is_list(list)) {
    refuse("counts must be a str, bytes or a list of ints, but got ", type_name(counts));
  }
  for (const py::handle item : items_of(list)) {
    const auto count = whole_number(item);
    if (!count) {
      refuse("counts must be whole numbers below 2^32, but count ", rle.counts.size(), " is ",
             short_text(item));
    }
    rle.counts.push_back(*count);
  }
}

// Interned once per call: making and hashing the keys for each dict costs as much as parsing a
// short string.
struct Keys {
  py::str size = py::reinterpret_steal<py::str>(PyUnicode_InternFromString("size"));
  py::str counts = py::reinterpret_steal<py::str>(PyUnicode_InternFromString("counts"));
};

py::object field(py::handle dict, const py::str& key) {
  // Only a shortcut: the general look-up below is several times as slow.
  PyObject* found = PyDict_CheckExact(dict.ptr()) ? PyDict_GetItem(dict.ptr(), key.ptr()) : nullptr;
  if (found != nullptr) return py::reinterpret_borrow<py::object>(found);
  if (dict.contains(key)) return dict[key];
  refuse("an RLE dict must have \"size\" and \"counts\", but \"", std::string(key), "\" is missing",
         dict.contains("segmentation") ? ". This is an annotation: pass its \"segmentation\"" : "");
}

Rle read_dict(py::handle dict, const Keys& keys) {
  if (!PyDict_Check(dict.ptr()) &&
      !py::isinstance(dict, py::module_::import("collections.abc").attr("Mapping"))) {
    if (whole_number(py::getattr(dict, "ndim", py::none())).value_or(0) >= 2) {
      throw py::type_error(concat("expected an RLE dict, but got a dense ", type_name(dict),
                                  ". rle.coco.encode makes them from dense masks"));
    }
    const py::object value = to_builtin(dict);
    if (is_list(value)) {
      refuse("expected an RLE dict, but got a list, as a polygon is. Convert polygons first, with ",
             "pycocotools' frPyObjects or annToRLE, and flatten nested lists of dicts");
    }
    if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) {
      refuse("expected an RLE dict, but got a number, as in a polygon or a box");
    }
    throw py::type_error(concat("expected an RLE dict, but got ", type_name(dict)));
  }
  Rle rle;
  read_size(field(dict, keys.size), rle);
  read_counts(field(dict, keys.counts), rle);
  return rle;
}

// Runs body(mask) for each mask, and adds the mask's index to any error.
template <class Body>
void for_each_mask(int64_t count, const std::string& name, const Body& body) {
  int64_t mask = 0;
  try {
    for (; mask < count; ++mask) body(mask);
  } catch (const std::invalid_argument& error) {
    refuse("mask ", mask, " of ", name, ": ", error.what());
  } catch (const py::type_error& error) {
    throw py::type_error(concat("mask ", mask, " of ", name, ": ", error.what()));
  }
}

py::tuple read_dicts(const py::tuple& dicts, const std::string& name) {
  const auto count = static_cast<int64_t>(dicts.size());
  const Keys keys;
  std::vector<Rle> rles;
  rles.reserve(count);
  int64_t capacity = 0;
  for_each_mask(count, name, [&](int64_t mask) {
    capacity += rles.emplace_back(read_dict(dicts[mask], keys)).max_edges();
  });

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

coco::MaskList mask_list(const Array<int32_t>& edges, const Array<int64_t>& offsets) {
  if (offsets.size() == 0) refuse("offsets must have an entry more than there are masks");
  return {reinterpret_cast<const uint32_t*>(edges.data()), edges.size(), offsets.data(),
          offsets.size() - 1};
}

// The strings of several masks, concatenated. It does not need the GIL.
class Strings {
 public:
  // `sizes` has a height and a width for each mask.
  Strings(const coco::MaskList& masks, const int64_t* sizes) : offsets_(masks.count + 1) {
    int64_t capacity = 0;
    for (int64_t mask = 0; mask < masks.count; ++mask)
      capacity += coco::max_characters(masks[mask]);
    text_ = std::make_unique_for_overwrite<char[]>(capacity);
    for (int64_t mask = 0; mask < masks.count; ++mask) {
      const int64_t pixels = coco::checked_pixels(sizes[2 * mask], sizes[2 * mask + 1]);
      offsets_[mask + 1] =
          offsets_[mask] + coco::write_string(masks[mask], pixels, text_.get() + offsets_[mask]);
    }
  }

  std::string_view operator[](int64_t mask) const {
    return {text_.get() + offsets_[mask], text_.get() + offsets_[mask + 1]};
  }

 private:
  std::vector<int64_t> offsets_;
  std::unique_ptr<char[]> text_;
};

py::list dicts_of(const coco::MaskList& masks, const int64_t* sizes) {
  const Strings strings = without_gil([&] { return Strings(masks, sizes); });
  const Keys keys;
  py::list dicts(masks.count);
  for (int64_t mask = 0; mask < masks.count; ++mask) {
    py::list size(2);
    size[0] = sizes[2 * mask];
    size[1] = sizes[2 * mask + 1];
    py::dict dict;
    dict[keys.size] = size;
    dict[keys.counts] = py::str(strings[mask]);
    dicts[mask] = dict;
  }
  return dicts;
}

py::list write_dicts(const Array<int32_t>& edges, const Array<int64_t>& offsets,
                     const Array<int64_t>& sizes) {
  const coco::MaskList masks = mask_list(edges, offsets);
  if (sizes.size() != 2 * masks.count) refuse("sizes must have a height and width for each mask");
  return dicts_of(masks, sizes.data());
}

py::object write_merged(const Array<int32_t>& edges, const Array<int64_t>& offsets, int64_t height,
                        int64_t width, bool intersect) {
  const coco::MaskList masks = mask_list(edges, offsets);
  if (masks.count == 0) refuse("m must have at least one mask to merge, but is empty");
  const std::vector<uint32_t> merged = without_gil([&] { return coco::merge(masks, intersect); });
  const int64_t bounds[] = {0, std::ssize(merged)};
  const int64_t size[] = {height, width};
  return dicts_of({merged.data(), std::ssize(merged), bounds, 1}, size)[0];
}

}  // namespace

void bind_coco(py::module_& module) {
  module.def("read_coco_dicts", &read_dicts);
  module.def("write_coco_dicts", &write_dicts);
  module.def("merge_coco_masks", &write_merged);
}

}  // namespace rle::python
