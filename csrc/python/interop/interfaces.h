// `__array_interface__` and `__cuda_array_interface__`, which differ only in `data` and `stream`.
#pragma once

#include "core/errors.h"
#include "python/interop/buffers.h"

namespace rle::python {

class InterfaceReader {
 public:
  InterfaceReader(py::object exporter, const py::object& fields, bool cuda, const std::string& name)
      : exporter_(std::move(exporter)),
        cuda_(cuda),
        source_(name + (cuda ? ".__cuda_array_interface__" : ".__array_interface__")) {
    if (!py::isinstance<py::dict>(fields)) {
      throw WrongType(concat(source_, " must be a dict, but got ", type_name_of(fields)));
    }
    fields_ = fields;
  }

  OwnedArray read() const {
    OwnedArray array;
    array.cuda = cuda_;
    // NumPy asks consumers to accept its future versions, and the CUDA interface does not.
    const auto version = integer<int64_t>(required("version"), "version");
    if (cuda_ && (version < 0 || version > 3)) {
      refuse(blame("version"), " must be from 0 to 3, but got ", version);
    }
    if (!optional("mask").is_none()) {
      refuse(blame("mask"), " must be None: pass the data and its mask as two arrays");
    }
    read_type(array);
    read_geometry(array);
    const Reach reach = validate(array, source_);
    read_data(array, reach);
    validate_address(array, reach, source_);
    if (cuda_) array.stream = stream();
    return array;
  }

  std::optional<uintptr_t> stream() const {
    const py::object field = optional("stream");
    if (field.is_none()) return {};
    const auto handle = integer<int64_t>(field, "stream");
    if (handle <= 0) {
      refuse(blame("stream"), " must be None, 1 (the legacy default stream), 2 (the per-thread ",
             "one) or a stream's handle, but got ", handle);
    }
    return handle;
  }

 private:
  std::string blame(const char* key) const { return concat("the ", key, " in ", source_); }

  py::object optional(const char* key) const {
    return fields_.contains(key) ? py::object(fields_[key]) : py::none();
  }

  py::object required(const char* key) const {
    if (!fields_.contains(key)) refuse(source_, " must have the key '", key, "', but lacks it");
    return fields_[key];
  }

  template <class Integer>
  Integer integer(py::handle value, const char* key) const {
    if (PyIndex_Check(value.ptr()) == 0) {
      throw WrongType(concat(blame(key), " needs an integer, but got ", type_name_of(value)));
    }
    try {
      return value.cast<Integer>();
    } catch (const py::cast_error&) {
      refuse(blame(key), " needs ", std::is_signed_v<Integer> ? "a signed" : "an unsigned",
             " 64-bit integer, but got ", std::string(py::repr(value)));
    }
  }

  static bool is_sequence(py::handle value) {
    return py::isinstance<py::tuple>(value) || py::isinstance<py::list>(value);
  }

  std::vector<int64_t> integers(const py::object& values, const char* key) const {
    if (!is_sequence(values)) {
      throw WrongType(concat(blame(key), " must be a tuple, but got ", type_name_of(values)));
    }
    std::vector<int64_t> result;
    for (const py::handle value : py::tuple(values)) result.push_back(integer<int64_t>(value, key));
    return result;
  }

  void read_type(ForeignArray& array) const {
    const py::object field = required("typestr");
    if (!py::isinstance<py::str>(field)) {
      throw WrongType(concat(blame("typestr"), " must be a str, but got ", type_name_of(field)));
    }
    const std::string typestr = py::str(field);
    array.swapped = is_foreign_order(typestr);
    array.type = type_of_typestr(typestr);
    if (array.type != nullptr) return;

    // The typestr of an ml_dtypes array tells only its size, as "<V2" does.
    const py::object dtype = py::getattr(exporter_, "dtype", py::none());
    const std::string dtype_name = py::str(py::getattr(dtype, "name", py::str()));
    array.type = type_named(dtype_name);
    if (array.type == nullptr || typestr.size() < 3 ||
        typestr.substr(2) != std::to_string(array.type->width())) {
      throw WrongType(concat(blame("typestr"), " must stand for ", kAllowedTypes, ", but got '",
                             typestr, "'", dtype_name.empty() ? "" : " (" + dtype_name + ")"));
    }
  }

  void read_geometry(ForeignArray& array) const {
    array.shape = integers(required("shape"), "shape");
    const py::object strides = optional("strides");
    if (strides.is_none()) return;
    array.strides = integers(strides, "strides");
    if (array.strides.size() != array.shape.size()) {
      refuse(blame("strides"), " must be None or one for each dim of shape ",
             shape_text(array.shape), ", but got ", shape_text(array.strides));
    }
  }

  void read_data(OwnedArray& array, Reach reach) const {
    if (!cuda_ && optional("data").is_none() && has_buffer(exporter_)) {
      return place_in_buffer(array, reach, exporter_);
    }
    const py::object data = required("data");
    if (!cuda_ && has_buffer(data)) return place_in_buffer(array, reach, data);
    if (!is_sequence(data) || py::len(data) != 2) {
      throw WrongType(concat(blame("data"), " must be a pair of an address and a read-only flag",
                             cuda_ ? "" : ", or a buffer", ", but got ", type_name_of(data)));
    }
    const py::tuple pair(data);
    array.address = integer<uintptr_t>(pair[0], "data");
    array.readonly = py::bool_(py::object(pair[1]));
    // The dict may be the only owner of the memory, as it is for a NumPy scalar.
    array.owner = py::make_tuple(exporter_, fields_);
  }

  // When `data` is a buffer its size is known, so the array's bounds can be checked.
  void place_in_buffer(OwnedArray& array, Reach reach, py::handle holder) const {
    const py::memoryview view = hold_buffer(holder, blame("data"));
    const Py_buffer& buffer = buffer_of(view);
    if (PyBuffer_IsContiguous(&buffer, 'A') == 0) {
      refuse(blame("data"), " must be a contiguous buffer, but is strided");
    }
    const py::object field = optional("offset");
    const int64_t offset = field.is_none() ? 0 : integer<int64_t>(field, "offset");
    if (offset < 0 || offset > buffer.len) {
      refuse(blame("offset"), " must be from 0 to ", buffer.len, ", but got ", offset);
    }
    if (reach.begin < -offset || reach.end > buffer.len - offset) {
      refuse(blame("shape"), " must fit the ", buffer.len, " bytes of its data buffer, but got ",
             shape_text(array.shape), " of ", array.type->name, " with strides ",
             shape_text(array.strides), " at offset ", offset);
    }
    array.address = reinterpret_cast<uintptr_t>(buffer.buf) + offset;
    array.readonly = buffer.readonly != 0;
    array.owner = py::make_tuple(exporter_, view);
  }

  py::object exporter_;
  bool cuda_;
  std::string source_;
  py::dict fields_;
};

}  // namespace rle::python
