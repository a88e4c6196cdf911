// See Note [Out of memory] in ops/failures.h.
#include "python/out_of_memory.h"

#include <pybind11/pybind11.h>

#include "core/errors.h"
#include "ops/failures.h"

namespace rle::python {
namespace {

namespace py = pybind11;

py::handle torch_error;

// Thrown without the GIL. Whichever module catches it calls set_error with the GIL held.
class OutOfMemoryError final : public py::builtin_exception {
 public:
  using builtin_exception::builtin_exception;

  void set_error() const override { PyErr_SetString(torch_error.ptr(), what()); }
};

}  // namespace

void install_out_of_memory_error() {
  torch_error = py::object(py::module_::import("torch").attr("OutOfMemoryError")).release();
  ops::install_out_of_memory_thrower([](const char* message) { throw OutOfMemoryError(message); });
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (const std::bad_alloc&) {
      OutOfMemoryError(OutOfMemory::on_heap().what()).set_error();
    } catch (const std::runtime_error&) {
      // Where Python cannot make an object, pybind11 throws this and leaves the cause pending.
      if (PyErr_ExceptionMatches(PyExc_MemoryError) == 0) throw;
      OutOfMemoryError(OutOfMemory::on_heap().what()).set_error();
    }
  });
}

}  // namespace rle::python
