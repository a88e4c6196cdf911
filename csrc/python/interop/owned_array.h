#pragma once

#include <pybind11/pybind11.h>

#include "python/interop/foreign_array.h"

namespace rle::python {

namespace py = pybind11;

// The memory stays valid for as long as `owner` lives.
struct OwnedArray : ForeignArray {
  py::object owner;
};

inline std::string type_name_of(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

}  // namespace rle::python
