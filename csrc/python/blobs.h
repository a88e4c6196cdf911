#pragma once

#include <pybind11/pybind11.h>

namespace rle::python {

void bind_blobs(pybind11::module_& module);

}  // namespace rle::python
