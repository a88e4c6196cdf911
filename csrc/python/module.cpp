#include <pybind11/pybind11.h>

#include "ops/controls.h"
#include "python/blobs.h"
#include "python/coco/bindings.h"
#include "python/direct.h"
#include "python/interop/arrays.h"
#include "python/out_of_memory.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "The parts of rle that handle Python objects.";
  rle::python::install_out_of_memory_error();
  module.def("instruction_set", &rle::ops::instruction_set_name);
  module.def("use_instruction_set", &rle::ops::use_instruction_set);
  module.def("use_threads_eagerly", &rle::ops::use_threads_eagerly);
  module.def("cpu_calls_wait", &rle::ops::cpu_calls_wait);
  module.def("cuda_backend_ready", &rle::ops::cuda_backend_ready);
  rle::python::bind_arrays(module);
  rle::python::bind_blobs(module);
  rle::python::bind_coco_dicts(module);
  rle::python::bind_coco_scores(module);
  rle::python::bind_coco_shapes(module);
  rle::python::bind_coco_stand_in(module);
  rle::python::bind_direct_calls(module);
}
