// What the package asks of this library, apart from its operators.
#pragma once

#include <string_view>

#include "core/backend.h"

namespace rle::ops {

// Both refuse a name that this CPU cannot run. The first checks RLE_INSTRUCTION_SET for that.
RLE_EXPORT const char* instruction_set_name();
RLE_EXPORT void use_instruction_set(std::string_view name);

// For tests: small inputs then use threads too, even on a busy machine.
RLE_EXPORT void use_threads_eagerly(bool eager);

// Whether the CUDA library has installed its kernels and torch can give them a stream.
RLE_EXPORT bool cuda_backend_ready();

// True if CPU tensors go to a back end that waits, as they do in the emulator.
RLE_EXPORT bool cpu_calls_wait();

}  // namespace rle::ops
