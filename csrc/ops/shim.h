// The functions of torch's C interface that cannot be linked against.
#pragma once

#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

namespace rle::ops {

// Null unless torch has loaded the library and it has the function.
template <class Function>
Function* find_in_torch(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

// Python does not load libtorch_cuda.so globally, so the linker cannot resolve this for us.
inline auto stream_getter() {
  static const auto getter = find_in_torch<AOTITorchError(int32_t, void**)>(
      "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
  return getter;
}

}  // namespace rle::ops
