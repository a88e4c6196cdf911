// See Note [Direct calls] in ops/direct.h. Each nanosecond shows here, so this file uses Python's C
// interface where pybind11 would build tuples and strings.
#include "python/direct.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "ops/direct.h"
#include "ops/failures.h"

namespace rle::python {
namespace {

namespace py = pybind11;

py::object owned(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object interned(const char* name) { return owned(PyUnicode_InternFromString(name)); }

// What torch's stable ABI lacks, from its Python functions. rle/_dispatch.py passes them.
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

  bool has_plain_type(PyObject* object) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return type == tensor_.ptr() || type == parameter_.ptr();
  }

  // Whether it is a dense tensor that holds its own values, and no dispatch mode is active.
  bool is_plain(PyObject* object) const {
    return has_plain_type(object) && call(is_special_, object).ptr() == Py_False &&
           call(is_neg_, object).ptr() == Py_False && !has(object, is_nested_);
  }

  bool is_conjugated(PyObject* tensor) const { return call(is_conj_, tensor).ptr() == Py_True; }

  // Takes a tensor or a list of them.
  bool needs_gradient(PyObject* object) const {
    if (PyList_CheckExact(object)) {
      const std::span items(PySequence_Fast_ITEMS(object), PyList_GET_SIZE(object));
      return std::ranges::any_of(items, [this](PyObject* item) { return needs_gradient(item); });
    }
    return has_plain_type(object) && has(object, requires_grad_) && is_on(grad_enabled_);
  }

  ops::TensorHandle handle_of(PyObject* tensor) const {
    if (converters_.from_python == nullptr)
      return PyCapsule_GetPointer(call(to_handle_, tensor).ptr(), nullptr);
    ops::TensorHandle handle = nullptr;
    return converters_.from_python(tensor, &handle) == 0 ? handle : nullptr;
  }

  // Returns a list. Before 2.14, torch's function for a single handle never frees it.
  py::object tensors_of(std::span<const ops::TensorHandle> handles) const {
    py::object list = owned(PyList_New(std::ssize(handles)));
    bool is_whole = true;
    for (Py_ssize_t index = 0; const ops::TensorHandle handle : handles) {
      void* object = nullptr;
      if (converters_.to_python == nullptr) {
        object = PyCapsule_New(handle, nullptr, nullptr);
      } else {
        converters_.to_python(handle, nullptr, &object);
        converters_.free_handle(handle);
      }
      is_whole &= object != nullptr;
      PyList_SET_ITEM(list.ptr(), index++, static_cast<PyObject*>(object));
    }
    if (!is_whole) throw std::bad_alloc();
    return converters_.to_python == nullptr ? call(from_handles_, list) : std::move(list);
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
  py::object is_nested_ = interned("is_nested");
  py::object requires_grad_ = interned("requires_grad");
  ops::TensorConverters converters_ = ops::tensor_converters();
};

// Never freed, as Python may be gone by then.
const Torch* torch_parts = nullptr;

PyObject* as_python(ops::DirectCaller::Object object) { return static_cast<PyObject*>(object); }

class Caller final : public ops::DirectCaller {
 public:
  Caller() = default;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() = default;

  bool is_none(Object object) const override { return object == Py_None; }

  std::optional<bool> flag(Object object) const override {
    return PyBool_Check(as_python(object)) ? std::optional(object == Py_True) : std::nullopt;
  }

  std::optional<int64_t> integer(Object object) const override {
    if (!PyLong_CheckExact(as_python(object))) return std::nullopt;
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(as_python(object), &overflow);
    return overflow == 0 ? std::optional(number) : std::nullopt;
  }

  std::optional<double> real(Object object) const override {
    if (!PyFloat_CheckExact(as_python(object))) return std::nullopt;
    return PyFloat_AS_DOUBLE(as_python(object));
  }

  std::optional<std::span<const Object>> items(Object object) const override {
    PyObject* sequence = as_python(object);
    if (!PyList_CheckExact(sequence) && !PyTuple_Check(sequence)) return std::nullopt;
    return std::span(reinterpret_cast<const Object*>(PySequence_Fast_ITEMS(sequence)),
                     PySequence_Fast_GET_SIZE(sequence));
  }

  ops::TensorHandle tensor(Object object) const override {
    PyObject* tensor = as_python(object);
    return torch_parts->is_plain(tensor) ? torch_parts->handle_of(tensor) : nullptr;
  }

  bool is_conjugated(Object object) const override {
    return torch_parts->is_conjugated(as_python(object));
  }

  void let_others_run() override {
    if (paused_ == nullptr) paused_ = PyEval_SaveThread();
  }

  void resume() override {
    if (paused_ != nullptr) PyEval_RestoreThread(std::exchange(paused_, nullptr));
  }

  void give(std::span<const ops::TensorHandle> results, Form form) override {
    result = torch_parts->tensors_of(results);
    if (form == Form::kTuple) result = owned(PyList_AsTuple(result.ptr()));
    if (form == Form::kTensor)
      result = py::reinterpret_borrow<py::object>(PyList_GET_ITEM(result.ptr(), 0));
  }

  py::object result;

 private:
  PyThreadState* paused_ = nullptr;
};

// What rle/_op/ has declared of an operator.
struct Operator {
  ops::DirectKernel kernel;
  py::tuple names;     // Of its arguments, interned.
  py::tuple defaults;  // Of the last ones.
  // Takes the result and the arguments, and attaches the derivative. None if results are constant,
  // and False if the dispatcher must take a call that needs a gradient.
  py::object attach;
};

constexpr Py_ssize_t kMostArguments = 16;

// Never freed either.
std::unordered_map<PyObject*, Operator>& operators() {
  static auto* const declared = new std::unordered_map<PyObject*, Operator>;
  return *declared;
}

// Puts the arguments in the order of the schema. Returns false if they do not match it.
bool bind(const Operator& op, std::span<PyObject* const> positional, PyObject* keywords,
          std::span<ops::DirectCaller::Object> bound) {
  if (positional.size() > bound.size()) return false;
  const auto rest = std::ranges::copy(positional, bound.begin()).out;
  std::fill(rest, bound.end(), nullptr);
  const std::span names(PySequence_Fast_ITEMS(op.names.ptr()), bound.size());
  for (Py_ssize_t at = 0; keywords != nullptr && at < PyTuple_GET_SIZE(keywords); ++at) {
    const size_t place = std::ranges::find(names, PyTuple_GET_ITEM(keywords, at)) - names.begin();
    if (place == names.size() || bound[place] != nullptr) return false;
    bound[place] = positional.data()[positional.size() + at];
  }
  const size_t required = bound.size() - PyTuple_GET_SIZE(op.defaults.ptr());
  for (size_t place = positional.size(); place < bound.size(); ++place) {
    if (bound[place] != nullptr) continue;
    if (place < required) return false;
    bound[place] = PyTuple_GET_ITEM(op.defaults.ptr(), place - required);
  }
  return true;
}

// Returns None wherever the dispatcher must take the call.
py::object try_call(std::span<PyObject* const> arguments, PyObject* keywords, bool detached) {
  const auto found = arguments.empty() ? operators().end() : operators().find(arguments[0]);
  if (found == operators().end() || torch_parts == nullptr) return py::none();
  const Operator& op = found->second;
  std::array<ops::DirectCaller::Object, kMostArguments> room;
  const std::span bound(room.data(), PyTuple_GET_SIZE(op.names.ptr()));
  if (!bind(op, arguments.subspan(1), keywords, bound) || !torch_parts->unobserved())
    return py::none();
  const bool attaches =
      !detached && !op.attach.is_none() && torch_parts->needs_gradient(as_python(bound[0]));
  if (attaches && op.attach.ptr() == Py_False) return py::none();
  Caller caller;
  try {
    if (!op.kernel(caller, bound)) return py::none();
  } catch (...) {
    caller.resume();
    ops::rethrow_from_operator();
  }
  if (!attaches) return std::move(caller.result);
  const py::tuple all(bound.size());
  for (size_t at = 0; at < bound.size(); ++at) all[at] = py::handle(as_python(bound[at]));
  return op.attach(caller.result, all);
}

template <bool kDetached>
PyObject* call_directly(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count,
                        PyObject* keywords) {
  try {
    return try_call({arguments, static_cast<size_t>(count)}, keywords, kDetached).release().ptr();
#ifdef __GLIBCXX__
  } catch (const abi::__forced_unwind&) {  // Python ends a daemon thread so as it shuts down.
    throw;
#endif
  } catch (...) {
    py::detail::translate_exception(std::current_exception());
    return nullptr;
  }
}

template <auto kFunction>
PyMethodDef fast_call(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kFunction)),
          METH_FASTCALL | METH_KEYWORDS, nullptr};
}

void declare(py::object op, std::string_view name, py::tuple names, py::tuple defaults,
             py::object attach) {
  const ops::DirectKernel kernel = ops::find_direct_kernel(name);
  if (kernel == nullptr || py::len(names) > kMostArguments) return;
  operators()[op.release().ptr()] = {kernel, std::move(names), std::move(defaults),
                                     std::move(attach)};
}

}  // namespace

void bind_direct_calls(py::module_& module) {
  static PyMethodDef functions[] = {fast_call<call_directly<false>>("call_directly"),
                                    fast_call<call_directly<true>>("call_directly_detached"),
                                    {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw py::error_already_set();
  module.def("declare_direct_call", &declare);
  module.def("allow_direct_calls", [](const py::kwargs& parts) { torch_parts = new Torch(parts); });
}

}  // namespace rle::python
