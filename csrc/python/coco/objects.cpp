#include "python/coco/objects.h"

#include <algorithm>
#include <cmath>

namespace rle::python {
namespace {

void read_size(py::handle size, Rle& rle) {
  const py::object list = to_builtin(size);
  std::optional<int64_t> height;
  std::optional<int64_t> width;
  if (is_list(list) && PySequence_Fast_GET_SIZE(list.ptr()) == 2) {
    const auto second = py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(list.ptr(), 1));
    height =
        whole_number(py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(list.ptr(), 0)));
    width = whole_number(second);
  }
  if (!height || !width) {
    refuse("size must be [height, width] in whole numbers, but got ", short_text(size));
  }
  rle.height = *height;
  rle.width = *width;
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
    PyObject* owner = rle.text_owner.ptr();
    rle.text = PyBytes_Check(owner)
                   ? std::string_view(PyBytes_AS_STRING(owner), PyBytes_GET_SIZE(owner))
                   : std::string_view(static_cast<char*>(PyUnicode_DATA(owner)),
                                      PyUnicode_GET_LENGTH(owner));
    return;
  }
  const py::object list = to_builtin(counts);
  if (!is_list(list)) {
    refuse("counts must be a str, bytes or a list of ints, but got ", type_name(counts));
  }
  rle.counts.reserve(PySequence_Fast_GET_SIZE(list.ptr()));
  // The size is read anew each time, because converting an item can change the list.
  for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(list.ptr()); ++index) {
    PyObject* borrowed = PySequence_Fast_GET_ITEM(list.ptr(), index);
    int overflow = 0;
    const int64_t plain =
        PyLong_CheckExact(borrowed) ? PyLong_AsLongAndOverflow(borrowed, &overflow) : -1;
    if (plain >= 0) {
      rle.counts.push_back(plain);
      continue;
    }
    const auto item = py::reinterpret_borrow<py::object>(borrowed);
    const auto count = whole_number(item);
    if (!count) {
      refuse("counts must be whole numbers below 2^32, but count ", rle.counts.size(), " is ",
             short_text(item));
    }
    rle.counts.push_back(*count);
  }
}

// Made once, as hashing them for each dict costs as much as parsing a short string. They are never
// freed, as Python may be gone by then.
struct Keys {
  py::handle size = PyUnicode_InternFromString("size");
  py::handle counts = PyUnicode_InternFromString("counts");
};

const Keys& keys() {
  static const Keys interned;
  return interned;
}

py::object field(py::handle dict, py::handle key) {
  // Only a shortcut: the general look-up below is several times as slow.
  PyObject* found = PyDict_CheckExact(dict.ptr()) ? PyDict_GetItem(dict.ptr(), key.ptr()) : nullptr;
  if (found != nullptr) return py::reinterpret_borrow<py::object>(found);
  if (dict.contains(key)) return dict[key];
  refuse("an RLE dict must have \"size\" and \"counts\", but \"", key.cast<std::string>(),
         "\" is missing",
         dict.contains("segmentation") ? ". This is an annotation: pass its \"segmentation\"" : "");
}

// A list, a tuple, or an array with a dim.
bool has_items(py::handle object) {
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) return false;  // Only a shortcut.
  return is_list(object) || whole_number(py::getattr(object, "ndim", py::none())).value_or(0) > 0;
}

bool is_point(py::handle object) {
  return has_items(object) && py::len(object) == 2 && !has_items(items_of(to_builtin(object))[0]);
}

}  // namespace

std::string type_name(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::string short_text(py::handle object) {
  return py::module_::import("reprlib").attr("repr")(object).cast<std::string>();
}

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

void read_numbers(py::handle object, const char* what, std::vector<double>& numbers) {
  const py::object list = to_builtin(object);
  if (!is_list(list)) {
    throw py::type_error(concat(what, " must be a list of numbers, but got ", short_text(object)));
  }
  // The size is read anew each time, because converting an item can change the list.
  for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(list.ptr()); ++index) {
    const auto item =
        py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(list.ptr(), index));
    numbers.push_back(PyLong_CheckExact(item.ptr()) ? PyLong_AsDouble(item.ptr())
                                                    : PyFloat_AsDouble(item.ptr()));
    if (numbers.back() != -1 || PyErr_Occurred() == nullptr) continue;
    const py::error_already_set error;
    if (error.matches(PyExc_OverflowError)) refuse(what, " has a number that is too large");
    throw py::type_error(
        concat(what, " must be a flat list of numbers, but has ", short_text(item)));
  }
}

void read_ring(py::handle ring, std::vector<double>& numbers) {
  const py::object list = to_builtin(ring);
  if (!is_list(list) || py::len(list) == 0 || !has_items(py::object(list[py::int_(0)]))) {
    return read_numbers(list, "a ring", numbers);
  }
  for (const py::handle item : items_of(list)) {
    py::object point = to_builtin(item);
    if (is_list(point) && py::len(point) == 1) point = point[py::int_(0)];
    const size_t before = numbers.size();
    read_numbers(point, "a point of a ring", numbers);
    if (numbers.size() != before + 2) {
      refuse("a point of a ring must have an x and a y, but got ", short_text(item));
    }
  }
}

bool are_points(py::handle object, const py::tuple& items) {
  // In a list, contours of one point each are three specks and not a triangle.
  const bool is_contour = !is_list(object) && py::hasattr(object, "shape") &&
                          py::make_tuple(items.size(), 1, 2).equal(py::tuple(object.attr("shape")));
  return items.size() >= 3 && (is_contour || std::all_of(items.begin(), items.end(), is_point));
}

void require_a_ring(int64_t longest) {
  if (longest != 2 && longest != 4) return;  // Drawing refuses an odd count.
  refuse(
      "a polygon needs a ring of three points or more, but its longest has ", longest, " numbers",
      longest == 4 ? ". If that is a box, use Masks.from_boxes, or give frPyObjects a NumPy array"
                   : "");
}

bool is_empty_cell(py::handle object) {
  if (object.is_none()) return true;
  if (PyFloat_Check(object.ptr())) return std::isnan(PyFloat_AS_DOUBLE(object.ptr()));
  if (has_items(object)) return false;
  if (const py::object plain = to_builtin(object); PyFloat_Check(plain.ptr())) {
    return is_empty_cell(plain);
  }
  // Nobody has its NA unless pandas is imported.
  PyObject* pandas = PyDict_GetItemString(PyImport_GetModuleDict(), "pandas");
  return pandas != nullptr && object.is(py::getattr(pandas, "NA", py::none()));
}

bool is_mapping(py::handle object) {
  if (PyDict_Check(object.ptr())) return true;
  if (is_list(object) || PyObject_CheckBuffer(object.ptr()) != 0) return false;  // Only a shortcut.
  return py::isinstance(object, py::module_::import("collections.abc").attr("Mapping"));
}

Rle read_dict(py::handle dict) {
  if (!is_mapping(dict)) {
    if (whole_number(py::getattr(dict, "ndim", py::none())).value_or(0) >= 2) {
      throw py::type_error(concat("expected an RLE dict, but got a dense ", type_name(dict),
                                  ". rle.coco.encode makes them from dense masks"));
    }
    const py::object value = to_builtin(dict);
    if (is_list(value)) {
      refuse("expected an RLE dict, but got a list, as a polygon is. Convert polygons first, with ",
             "Masks.from_coco or frPyObjects, and flatten nested lists of dicts");
    }
    if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) {
      refuse("expected an RLE dict, but got a number, as in a polygon or a box");
    }
    throw py::type_error(concat("expected an RLE dict, but got ", type_name(dict)));
  }
  Rle rle;
  read_size(field(dict, keys().size), rle);
  read_counts(field(dict, keys().counts), rle);
  return rle;
}

py::object new_dict(coco::Size size, py::handle counts) {
  py::list sides(2);
  PyList_SET_ITEM(sides.ptr(), 0, py::int_(size.height).release().ptr());
  PyList_SET_ITEM(sides.ptr(), 1, py::int_(size.width).release().ptr());
  py::dict dict;
  dict[keys().size] = sides;
  dict[keys().counts] = counts;
  return dict;
}

coco::MaskList mask_list(const Array<int32_t>& edges, const Array<int64_t>& offsets) {
  if (offsets.size() == 0) refuse("offsets must have an entry more than there are masks");
  return {reinterpret_cast<const uint32_t*>(edges.data()), edges.size(), offsets.data(),
          offsets.size() - 1};
}

const coco::Size* size_list(const Array<int64_t>& sizes, int64_t count) {
  if (sizes.size() != 2 * count) refuse("sizes must have a height and width for each mask");
  const auto* each = reinterpret_cast<const coco::Size*>(sizes.data());
  for_each_mask(count, "size",
                [&](int64_t mask) { coco::checked_pixels(each[mask].height, each[mask].width); });
  return each;
}

}  // namespace rle::python
