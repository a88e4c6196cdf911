#include <pybind11/pybind11.h>

#include "python/arrays.h"
#include "python/coco.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "The parts of rle that handle Python objects.";
  rle::python::bind_arrays(module);
  rle::python::bind_coco(module);
}
