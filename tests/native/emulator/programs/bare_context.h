#pragma once

#include <stdexcept>

#include "core/context.h"

namespace rle::emulator {

// For kernels that run without torch. The emulator asks a context only to keep its scratch.
class BareContext final : public Context {
 public:
  void* allocate(int64_t /*bytes*/) override { throw std::logic_error("use scratch()"); }
  void* stream() override { return nullptr; }
  int threads() const override { return 1; }
  void run_parts(int parts, const std::function<void(int)>& body) const override {
    for (int part = 0; part < parts; ++part) body(part);
  }
};

}  // namespace rle::emulator
