// Note [Direct calls]
// Torch's dispatcher takes longer than encoding thousands of elements. So where it would do nothing
// but reach the CPU kernel, the Python module calls these instead; python/direct.cpp decides when.
// Whatever they refuse is tried again through the dispatcher, which then raises the error.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "core/backend.h"

namespace rle::ops {

// An AtenTensorHandle of torch's C interface. Whoever receives one owns it.
using TensorHandle = void*;

// True if CPU tensors go to a back end that waits, as they do in the emulator. They then take the
// same path as CUDA tensors, with no direct calls.
RLE_EXPORT bool cpu_calls_wait();

// Gives the values and the steps.
RLE_EXPORT std::pair<TensorHandle, TensorHandle> encode_directly(TensorHandle x, bool sparse,
                                                                 bool exact);

RLE_EXPORT TensorHandle decode_directly(TensorHandle values, TensorHandle steps,
                                        std::span<const int64_t> shape, bool sparse);

}  // namespace rle::ops
