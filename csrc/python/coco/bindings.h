#pragma once

#include <pybind11/pybind11.h>

namespace rle::python {

// Each is in the file of that name.
void bind_coco_dicts(pybind11::module_& module);
void bind_coco_scores(pybind11::module_& module);
void bind_coco_shapes(pybind11::module_& module);
void bind_coco_stand_in(pybind11::module_& module);

}  // namespace rle::python
