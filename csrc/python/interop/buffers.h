// Python's buffer protocol.
#pragma once

#include "core/errors.h"
#include "python/interop/owned_array.h"

namespace rle::python {

// While a memoryview lives, its exporter can be neither resized nor closed.
inline const Py_buffer& buffer_of(const py::memoryview& memory) {
  return *PyMemoryView_GET_BUFFER(memory.ptr());
}

inline py::memoryview hold_buffer(py::handle exporter, const std::string& source) {
  PyObject* view = PyMemoryView_FromObject(exporter.ptr());
  if (view == nullptr) {
    py::error_already_set cause;
    const std::string reason = py::str(cause.value());
    py::raise_from(cause, PyExc_ValueError, concat(source, " is not available: ", reason).c_str());
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::memoryview>(view);
}

inline bool has_buffer(py::handle object) { return PyObject_CheckBuffer(object.ptr()) != 0; }

inline OwnedArray read_buffer(py::handle exporter, const std::string& name) {
  const std::string source = "the buffer of " + name;
  const py::memoryview view = hold_buffer(exporter, source);
  const Py_buffer& buffer = buffer_of(view);
  if (buffer.suboffsets != nullptr) refuse(source, " must be strided, but has suboffsets");

  OwnedArray array{{}, view};
  array.type = type_of_format(buffer.format, buffer.itemsize);
  if (array.type == nullptr) {
    throw WrongType(concat(name, " must be ", kAllowedTypes, ", but got a buffer of format '",
                           buffer.format, "'"));
  }
  array.swapped = is_foreign_order(buffer.format);
  array.address = reinterpret_cast<uintptr_t>(buffer.buf);
  array.readonly = buffer.readonly != 0;
  array.shape.assign(buffer.shape, buffer.shape + buffer.ndim);
  array.strides.assign(buffer.strides, buffer.strides + buffer.ndim);
  validate_address(array, validate(array, source), source);
  return array;
}

}  // namespace rle::python
