// Claims the rle:: namespace, and answers the package's questions about this library.
#include <torch/csrc/stable/library.h>

#include "core/errors.h"
#include "cpu/blob/tiles.h"
#include "cpu/coco/pixel_kernels.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/simd/tile_kernels.h"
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

// Asks the kernels that would run, not the setting. Names each table's if they disagree.
extern "C" RLE_EXPORT const char* rle_instruction_set() {
  const std::string_view runs = rle::cpu::tile_kernels().name();
  const std::string_view blobs = rle::cpu::blob_tile_kernels().name();
  const std::string_view masks = rle::cpu::pixel_kernels().name();
  thread_local std::string names;
  names = runs;
  if (blobs != runs || masks != runs) names += rle::concat(", blobs ", blobs, ", masks ", masks);
  return names.c_str();
}

extern "C" RLE_EXPORT bool rle_cuda_ready() { return rle::ops::cuda_backend_ready(); }
