// See Note [Direct calls] in ops/runs/direct.h. Each nanosecond shows here, so this file uses
// Python's C interface where pybind11 would build tuples and strings.
#include "python/direct.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "ops/runs/direct.h"

namespace rle::python {
namespace {

namespace py = pybind11;

py::object owned(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

// What torch's stable ABI lacks, from its Python functions. rle/_direct.py passes them.
class Torch {
 public:
  explicit Torch(const py::kwargs& parts)
      : tensor_(parts["tensor"]),
        parameter_(parts["parameter"]),
        is_special_(parts["is_special"]),
        is_neg_(parts["is_neg"]),
        is_conj_(parts["is_conj"]),
        grad_enabled_(parts["grad_enabled"]),
        forward_ad_(parts["forward_ad"]),
        to_handle_(parts["to_handle"]),
        from_handles_(parts["from_handles"]) {
    for (const py::handle observer : parts["observers"]) {
      observers_.push_back(py::reinterpret_borrow<py::object>(observer));
    }
  }

  // Whether no function mode, transform, tracer or profiler would see an operator call.
  bool unobserved() const {
    return std::ranges::none_of(observers_, is_on) &&
           PyLong_AsLong(owned(PyObject_GetAttr(forward_ad_.ptr(), level_.ptr())).ptr()) < 0;
  }

  // Whether it is a CPU tensor that holds its own values, and no dispatch mode is active.
  bool holds_integers(PyObject* object) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return (type == tensor_.ptr() || type == parameter_.ptr()) && has(object, is_cpu_) &&
           call(is_special_, object).ptr() == Py_False && call(is_neg_, object).ptr() == Py_False;
  }

  // The same for any dtype. It must need no gradient either.
  bool holds_values(PyObject* object) const {
    return holds_integers(object) && call(is_conj_, object).ptr() == Py_False &&
           !(has(object, requires_grad_) && is_on(grad_enabled_));
  }

  py::object shape_of(PyObject* tensor) const {
    return owned(PyObject_GetAttr(tensor, shape_.ptr()));
  }

  ops::TensorHandle handle_of(PyObject* tensor) const {
    return PyCapsule_GetPointer(call(to_handle_, tensor).ptr(), nullptr);
  }

  // A list. Torch's function for a single handle never frees it.
  py::object tensors_of(std::initializer_list<ops::TensorHandle> handles) const {
    const py::object list = owned(PyList_New(std::ssize(handles)));
    for (Py_ssize_t index = 0; const ops::TensorHandle handle : handles) {
      PyList_SET_ITEM(list.ptr(), index++,
                      owned(PyCapsule_New(handle, nullptr, nullptr)).release().ptr());
    }
    return call(from_handles_, list);
  }

 private:
  static py::object call(const py::object& function, py::handle argument) {
    return owned(PyObject_CallOneArg(function.ptr(), argument.ptr()));
  }

  static bool has(PyObject* tensor, const py::object& flag) {
    return owned(PyObject_GetAttr(tensor, flag.ptr())).ptr() == Py_True;
  }

  static bool is_on(const py::object& function) {
    return PyObject_IsTrue(owned(PyObject_CallNoArgs(function.ptr())).ptr()) != 0;
  }

  py::object tensor_, parameter_, is_special_, is_neg_, is_conj_;
  py::object grad_enabled_, forward_ad_, to_handle_, from_handles_;
  std::vector<py::object> observers_;
  py::object level_ = interned("_current_level");
  py::object is_cpu_ = interned("is_cpu");
  py::object requires_grad_ = interned("requires_grad");
  py::object shape_ = interned("shape");
};

// Never freed, as Python may be gone by then.
const Torch* torch_parts = nullptr;

// The sizes of a shape, unless it is not a short tuple of plain integers.
class Sizes {
 public:
  explicit Sizes(PyObject* shape) {
    if (!PyTuple_Check(shape) || PyTuple_GET_SIZE(shape) > std::ssize(sizes_)) return;
    for (; rank_ < PyTuple_GET_SIZE(shape); ++rank_) {
      PyObject* size = PyTuple_GET_ITEM(shape, rank_);
      int overflow = 0;
      sizes_[rank_] = PyLong_CheckExact(size) ? PyLong_AsLongLongAndOverflow(size, &overflow) : -1;
      if (sizes_[rank_] < 0) return;
      elements_ *= static_cast<double>(sizes_[rank_]);
    }
    valid_ = true;
  }

  bool valid() const { return valid_; }
  std::span<const int64_t> span() const { return {sizes_, sizes_ + rank_}; }

  // Small work keeps the GIL: getting it back from another thread would take far longer.
  template <class Work>
  auto run(const Work& work) const {
    std::optional<py::gil_scoped_release> released;
    if (elements_ > 8192) released.emplace();
    return work();
  }

 private:
  int64_t sizes_[16];
  Py_ssize_t rank_ = 0;
  double elements_ = 1;
  bool valid_ = false;
};

// (x, sparse, exact) -> (values, steps, shape)
py::object encode_plain(const Torch& torch, PyObject* const* arguments) {
  PyObject* x = arguments[0];
  if (!PyBool_Check(arguments[2]) || !torch.holds_values(x)) return py::none();
  const py::object shape = torch.shape_of(x);
  const Sizes sizes(shape.ptr());
  if (!sizes.valid()) return py::none();
  const ops::TensorHandle handle = torch.handle_of(x);
  const auto [values, steps] = sizes.run([&] {
    return ops::encode_directly(handle, arguments[1] == Py_True, arguments[2] == Py_True);
  });
  const py::object tensors = torch.tensors_of({values, steps});
  return owned(PyTuple_Pack(3, PyList_GET_ITEM(tensors.ptr(), 0), PyList_GET_ITEM(tensors.ptr(), 1),
                            shape.ptr()));
}

// (values, steps, shape, sparse) -> tensor
py::object decode_plain(const Torch& torch, PyObject* const* arguments) {
  const Sizes sizes(arguments[2]);
  if (!sizes.valid() || !torch.holds_values(arguments[0]) || !torch.holds_integers(arguments[1])) {
    return py::none();
  }
  const ops::TensorHandle values = torch.handle_of(arguments[0]);
  const ops::TensorHandle steps = torch.handle_of(arguments[1]);
  const py::object tensors = torch.tensors_of({sizes.run(
      [&] { return ops::decode_directly(values, steps, sizes.span(), arguments[3] == Py_True); })});
  return py::reinterpret_borrow<py::object>(PyList_GET_ITEM(tensors.ptr(), 0));
}

// Returns None wherever the dispatcher must take the call.
template <auto kCall, Py_ssize_t kArguments>
PyObject* or_none(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  try {
    if (count == kArguments && torch_parts != nullptr && !ops::cpu_calls_wait() &&
        torch_parts->unobserved()) {
      return kCall(*torch_parts, arguments).release().ptr();
    }
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_RuntimeError)) {  // A nested tensor raises that for its shape.
      error.restore();
      return nullptr;
    }
  } catch (const std::exception&) {
    Py_RETURN_NONE;  // The dispatcher's path raises it.
  }
  Py_RETURN_NONE;
}

template <auto kFunction>
PyMethodDef fast_call(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kFunction)),
          METH_FASTCALL, nullptr};
}

}  // namespace

void bind_direct_calls(py::module_& module) {
  static PyMethodDef functions[] = {fast_call<or_none<encode_plain, 3>>("encode_directly"),
                                    fast_call<or_none<decode_plain, 4>>("decode_directly"),
                                    {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw py::error_already_set();
  module.def("cpu_calls_wait", &ops::cpu_calls_wait);
  module.def("allow_direct_calls", [](const py::kwargs& parts) { torch_parts = new Torch(parts); });
}

}  // namespace rle::python
