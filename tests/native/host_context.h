#pragma once

#include <memory>
#include <new>
#include <vector>

#include "core/context.h"

// Runs the CPU kernels without torch. Its threads take turns, the last one first. It allocates
// exactly what is asked, so that AddressSanitizer sees any access past it.
class HostContext final : public rle::Context {
 public:
  explicit HostContext(int threads) : threads_(threads) {}

  void* allocate(int64_t bytes) override {
    return held_.emplace_back(::operator new(bytes, kAlignment)).get();
  }
  void* stream() override { return nullptr; }
  int threads() const override { return threads_; }
  void run_parts(int parts, const std::function<void(int)>& body) const override {
    while (parts > 0) body(--parts);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, kAlignment); }
  };

  int threads_;
  std::vector<std::unique_ptr<void, Free>> held_;
};
