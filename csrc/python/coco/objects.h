// Python's objects as the numbers and masks of core/coco, and back.
#pragma once

#include <pybind11/numpy.h>

#include <optional>
#include <string>
#include <vector>

#include "core/coco/columns.h"
#include "core/coco/counts.h"
#include "core/coco/edge_list.h"
#include "core/errors.h"

namespace rle::python {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

template <class Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release unlocked;
  return work();
}

std::string type_name(py::handle object);
std::string short_text(py::handle object);

inline bool is_list(py::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

// Arrays, tensors and their scalars become Python's lists and numbers.
py::object to_builtin(py::handle object);

std::optional<int64_t> whole_number(py::handle object);

// A copy, because converting an item can run Python code that changes the list.
inline py::tuple items_of(const py::object& list) { return py::tuple(list); }

// Adds the numbers of a flat list or array. An error names it as `what`.
void read_numbers(py::handle object, const char* what, std::vector<double>& numbers);

// Adds x and y of each point of a ring: a flat list, a list of points, or an array of shape (K, 2)
// or, as OpenCV's contours have, (K, 1, 2).
void read_ring(py::handle ring, std::vector<double>& numbers);

// Whether these are the points of one ring, and not several rings.
bool are_points(py::handle object, const py::tuple& items);

// Refuses a mask with points, of whose rings the `longest` has too few numbers to enclose anything.
void require_a_ring(int64_t longest);

// None, NaN or pandas.NA, as an empty cell of a table is read.
bool is_empty_cell(py::handle object);

// One dict's contents, which can be read without the GIL.
struct Rle {
  int64_t height = 0;
  int64_t width = 0;
  int64_t pixels = 0;
  py::object text_owner;  // Null for a list of counts.
  std::string_view text;
  std::vector<int64_t> counts;

  int64_t max_edges() const { return coco::max_edges(std::ssize(text) + std::ssize(counts)); }

  // Adds a mask to the list.
  void read(coco::EdgeList& edges) const { edges.commit(read(edges.room(max_edges()))); }

  int64_t read(uint32_t* edges) const {
    return text_owner ? coco::read_string(text, pixels, edges)
                      : coco::read_counts(counts, pixels, edges);
  }
};

bool is_mapping(py::handle object);
Rle read_dict(py::handle dict);

py::object new_dict(coco::Size size, py::handle counts);

// Runs body(mask) for each mask, and adds the mask's index to any error.
template <class Body>
void for_each_mask(int64_t count, std::string_view name, const Body& body) {
  int64_t mask = 0;
  try {
    for (; mask < count; ++mask) body(mask);
  } catch (const std::invalid_argument& error) {
    refuse("mask ", mask, " of ", name, ": ", error.what());
  } catch (const py::type_error& error) {
    throw py::type_error(concat("mask ", mask, " of ", name, ": ", error.what()));
  }
}

coco::MaskList mask_list(const Array<int32_t>& edges, const Array<int64_t>& offsets);

// Checks that there is a valid height and width for each of `count` masks.
const coco::Size* size_list(const Array<int64_t>& sizes, int64_t count);

}  // namespace rle::python
