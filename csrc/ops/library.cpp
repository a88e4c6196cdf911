// Claims the rle:: namespace, and answers the package's questions about this library.
#include <torch/csrc/stable/library.h>

#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "ops/controls.h"

// Each operator is defined beside its kernel. Saved programs name the public ones, so their schemas
// may only come to accept more.
STABLE_TORCH_LIBRARY(rle, library) { (void)library; }

namespace rle::ops {

const char* instruction_set_name() { return cpu::instruction_set().name; }

void use_instruction_set(std::string_view name) { cpu::use_instruction_set(name); }

void use_threads_eagerly(bool eager) { cpu::eager_threads = eager; }

}  // namespace rle::ops
