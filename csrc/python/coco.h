#pragma once

#include <pybind11/pybind11.h>

namespace rle::python {

void bind_coco(pybind11::module_& module);

}  // namespace rle::python
