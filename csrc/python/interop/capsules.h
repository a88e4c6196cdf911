// DLPack tensors travel in capsules. Whoever renames one to "used_..." must call its deleter, once.
#pragma once

#include "core/errors.h"
#include "python/interop/dlpack.h"
#include "python/interop/owned_array.h"

namespace rle::python {

template <class Managed>
void call_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

template <class Managed>
OwnedArray consume(py::capsule& capsule, const char* used_name, const std::string& name) {
  const auto* managed = capsule.get_pointer<Managed>();
  // Take ownership before reading, so that the deleter also runs if the tensor is refused.
  py::capsule owner(managed, &call_deleter<Managed>);
  capsule.set_name(used_name);
  return {read_dlpack(*managed, name), std::move(owner)};
}

inline OwnedArray read_capsule(const py::object& object, const std::string& name) {
  if (!py::isinstance<py::capsule>(object)) {
    throw WrongType(
        concat(name, ".__dlpack__() must return a capsule, but got ", type_name_of(object)));
  }
  auto capsule = py::reinterpret_borrow<py::capsule>(object);
  const std::string_view kind = capsule.name() == nullptr ? "" : capsule.name();
  if (kind == "dltensor") return consume<DLManagedTensor>(capsule, "used_dltensor", name);
  if (kind == "dltensor_versioned") {
    return consume<DLManagedTensorVersioned>(capsule, "used_dltensor_versioned", name);
  }
  if (kind.starts_with("used_dltensor")) {
    refuse(name, " is a DLPack capsule that was already used: each can be consumed only once");
  }
  throw WrongType(concat(name, " must be a DLPack capsule, but got one named '", kind, "'"));
}

// Torch frees a storage on any thread, with an exception pending, and even after Python has gone.
inline void release_reference(void* object) {
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  {
    const py::error_scope pending;
    Py_DECREF(static_cast<PyObject*>(object));
  }
  PyGILState_Release(state);
}

inline void delete_unless_used(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
  call_deleter<DLManagedTensor>(PyCapsule_GetPointer(capsule, "dltensor"));
}

// A capsule for `torch.from_dlpack`, whose tensor keeps `owner` alive.
inline py::capsule make_capsule(ArrayView view, std::optional<int32_t> cuda_index,
                                py::object owner) {
  const DLManagedTensor* managed =
      export_dlpack(std::move(view), cuda_index, owner.release().ptr(), &release_reference);
  return py::capsule(managed, "dltensor", &delete_unless_used);
}

}  // namespace rle::python
