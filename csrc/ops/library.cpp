// Claims the rle:: namespace, and answers the package's questions about this library.
#include <torch/csrc/stable/library.h>

#include "core/errors.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "ops/call.h"

// Each operator is defined beside its kernel. Saved programs name private operators too, so no
// schema may change once released.
STABLE_TORCH_LIBRARY(rle, library) { (void)library; }

// Forces an instruction set, unless `name` is null. Returns null, or why it cannot.
extern "C" RLE_EXPORT const char* rle_use_instruction_set(const char* name) {
  thread_local std::string reason;
  try {
    if (name != nullptr) rle::cpu::use_instruction_set(name);
    rle::cpu::instruction_set();
    return nullptr;
  } catch (const std::exception& error) {
    reason = error.what();
    return reason.c_str();
  }
}

extern "C" RLE_EXPORT const char* rle_instruction_set() { return rle::cpu::instruction_set().name; }

extern "C" RLE_EXPORT void rle_use_threads_eagerly(bool eager) { rle::cpu::eager_threads = eager; }

extern "C" RLE_EXPORT bool rle_cuda_ready() { return rle::ops::cuda_backend_ready(); }
