// Binds the readers of the array protocols.
#include "python/interop/arrays.h"

#include <pybind11/stl.h>

#include "core/overlap.h"
#include "python/interop/buffers.h"
#include "python/interop/capsules.h"
#include "python/interop/interfaces.h"

namespace rle::python {
namespace {

using CudaIndex = std::optional<int32_t>;

py::capsule view_capsule(const OwnedArray& array, CudaIndex cuda_index) {
  return make_capsule(view_of(array), cuda_index, array.owner);
}

py::tuple copy_plan(const OwnedArray& array, CudaIndex cuda_index) {
  CopyPlan plan = copy_plan_of(array);
  return py::make_tuple(make_capsule(std::move(plan.memory), cuda_index, array.owner), plan.shape,
                        plan.strides, plan.offset, plan.reversed);
}

Layout layout_of(py::handle tensor) {
  return collapse(tensor.attr("shape").cast<std::vector<int64_t>>(),
                  tensor.attr("stride")().cast<std::vector<int64_t>>());
}

Footprint footprint_of(py::handle tensor, const Layout& layout) {
  return {PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr()), layout,
          tensor.attr("itemsize").cast<int>()};
}

bool tensors_overlap(py::handle a, py::handle b) {
  const Layout a_layout = layout_of(a);
  const Layout b_layout = layout_of(b);
  return overlap(footprint_of(a, a_layout), footprint_of(b, b_layout));
}

}  // namespace

void bind_arrays(py::module_& module) {
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const WrongType& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });

  py::class_<OwnedArray>(module, "ForeignArray", py::module_local())
      .def_readonly("address", &OwnedArray::address)
      .def_property_readonly("dtype", [](const OwnedArray& array) { return array.type->name; })
      .def_readonly("shape", &OwnedArray::shape)
      .def_readonly("cuda", &OwnedArray::cuda)
      .def_readonly("device_index", &OwnedArray::device_index)
      .def_readonly("copied", &OwnedArray::copied)
      .def_readonly("packed", &OwnedArray::packed)
      .def_readwrite("readonly", &OwnedArray::readonly)
      .def_readwrite("stream", &OwnedArray::stream)
      .def_readwrite("owner", &OwnedArray::owner)
      .def_property_readonly("empty", &OwnedArray::empty)
      .def("layout_obstacle", [](const OwnedArray& array) { return layout_obstacle(array); })
      .def("view_capsule", &view_capsule)
      .def("copy_plan", &copy_plan);

  module.def("is_capsule", [](py::handle object) { return py::isinstance<py::capsule>(object); });
  module.def("read_capsule", &read_capsule);
  module.def("has_buffer", &has_buffer);
  module.def("read_buffer", &read_buffer);
  module.def("read_interface", [](const py::object& exporter, const py::object& fields, bool cuda,
                                  const std::string& name) {
    return InterfaceReader(exporter, fields, cuda, name).read();
  });
  module.def("read_stream", [](const py::object& fields, const std::string& name) {
    return InterfaceReader(py::none(), fields, true, name).stream();
  });

  // Both take tensors that are not empty.
  module.def("overlap", &tensors_overlap);
  module.def("overlaps_itself",
             [](py::handle tensor) { return overlaps_itself(layout_of(tensor)); });
}

}  // namespace rle::python
