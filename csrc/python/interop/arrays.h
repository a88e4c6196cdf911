#pragma once

#include <pybind11/pybind11.h>

namespace rle::python {

// Adds the readers of other libraries' arrays.
void bind_arrays(pybind11::module_& module);

}  // namespace rle::python
