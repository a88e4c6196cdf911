#include "ops/failures.h"

#include <atomic>
#include <new>

#include "core/errors.h"
#include "ops/shim.h"

namespace rle::ops {
namespace {

std::atomic<Thrower> installed_thrower = nullptr;

[[noreturn]] void throw_out_of_memory(const OutOfMemory& error) {
  if (const Thrower thrower = installed_thrower) thrower(error.what());
  throw error;
}

// Why this thread's last call failed. Empty before torch 2.13, which prints it instead.
std::string torch_reason() {
  const auto getter =
      find_in_torch<const char*()>("libtorch_cpu.so", "torch_exception_get_what_without_backtrace");
  return getter != nullptr ? getter() : "";
}

// After a fault in an earlier kernel, allocations fail too. Synchronizing then fails as well, which
// tells that case from a lack of memory.
bool device_works(int32_t index) {
  const auto wait = find_in_torch<AOTITorchError(void*, int32_t)>("libtorch_cuda.so",
                                                                  "torch_cuda_stream_synchronize");
  void* stream = nullptr;
  return wait != nullptr && stream_getter()(index, &stream) == AOTI_TORCH_SUCCESS &&
         wait(stream, index) == AOTI_TORCH_SUCCESS;
}

bool mentions(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

}  // namespace

void install_out_of_memory_thrower(Thrower thrower) { installed_thrower = thrower; }

void rethrow_from_operator() {
  try {
    throw;
  } catch (const OutOfMemory& error) {
    throw_out_of_memory(error);
  } catch (const std::bad_alloc&) {
    throw_out_of_memory(OutOfMemory::on_heap());
  }
}

void allocation_failed(DeviceKind kind, int32_t index, int64_t bytes) {
  const std::string failure = concat("rle could not allocate ", bytes, " bytes");
  // The sizes were checked, so nothing else can go wrong on the CPU.
  if (kind == DeviceKind::kCpu) throw OutOfMemory(kind, failure + ".");
  const std::string reason = torch_reason();
  const std::string detail = concat(failure, " on cuda:", index, ". ", reason);
  if (reason.empty() ? device_works(index) : mentions(reason, "out of memory")) {
    throw OutOfMemory(kind, detail);
  }
  throw std::runtime_error(detail);
}

void operator_failed(std::string_view name) {
  const std::string reason = torch_reason();
  const std::string detail = concat(name, " failed in rle. ", reason);
  if (mentions(reason, "std::bad_alloc")) throw OutOfMemory(DeviceKind::kCpu, detail);
  throw std::runtime_error(detail);
}

}  // namespace rle::ops
