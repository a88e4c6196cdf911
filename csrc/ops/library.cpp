// Claims the rle:: namespace, and answers the package's questions about this library.
#include <torch/csrc/stable/library.h>

#include "cpu/instruction_set.h"
#include "cpu/tile_kernels.h"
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

// Asks the kernels that would run, not the setting.
extern "C" RLE_EXPORT const char* rle_instruction_set() { return rle::cpu::tile_kernels().name(); }

extern "C" RLE_EXPORT bool rle_cuda_ready() { return rle::ops::cuda_backend_ready(); }
