#pragma once

#include <cstdint>
#include <functional>

namespace rle {

// What torch lends to a back end for the length of one operator call.
class Context {
 public:
  // Uninitialised memory on the call's device, aligned to 64 bytes and freed when the call ends.
  // Not for use inside run_parts.
  virtual void* allocate(int64_t bytes) = 0;

  // The current cudaStream_t.
  virtual void* stream() = 0;

  virtual int threads() const = 0;

  // Runs body(0) to body(parts - 1) on torch's threads. The body must not throw.
  virtual void run_parts(int parts, const std::function<void(int)>& body) const = 0;

 protected:
  ~Context() = default;
};

}  // namespace rle
