// Note [Out of memory]
// Torch raises its OutOfMemoryError only for a C++ class that is outside the stable ABI. But Python
// calls operators through pybind11, whose own exceptions choose their Python class. This library
// must run without Python, so the Python module installs a function here that throws one of those.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/backend.h"

namespace rle::ops {

using Thrower = void (*)(const char* message);

// From now on, operators that run out of memory throw through this.
RLE_EXPORT void install_out_of_memory_thrower(Thrower thrower);

// Call this in a catch block. It rethrows, and passes out-of-memory errors through the thrower.
[[noreturn]] RLE_EXPORT void rethrow_from_operator();

// Torch's C interface catches exceptions, and returns only that it failed. These find out why, and
// throw OutOfMemory if that is the reason.
[[noreturn]] void allocation_failed(DeviceKind kind, int32_t index, int64_t bytes);
[[noreturn]] void operator_failed(std::string_view name);

}  // namespace rle::ops
