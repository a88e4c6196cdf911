#include <pybind11/pybind11.h>

#include "python/coco/bindings.h"
#include "python/direct.h"
#include "python/interop/arrays.h"
#include "python/out_of_memory.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "The parts of rle that handle Python objects.";
  rle::python::install_out_of_memory_error();
  rle::python::bind_arrays(module);
  rle::python::bind_coco_dicts(module);
  rle::python::bind_coco_shapes(module);
  rle::python::bind_coco_stand_in(module);
  rle::python::bind_direct_calls(module);
}
