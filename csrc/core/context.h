#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace rle {

// Torch's allocator, threads and stream, as a back end sees them during one operator call.
class Context {
 public:
  // Uninitialised memory on the call's device, aligned to 64 bytes and freed when the call ends.
  // Not for use inside run_parts.
  virtual void* allocate(int64_t bytes) = 0;

  // Whether `data` lies in host memory that this call allocated, for an output or as scratch. The
  // answer may be false for a small allocation. See Note [Fresh pages] in cpu/pages.h.
  virtual bool allocated(const void* /*data*/) const { return false; }

  // The current cudaStream_t.
  virtual void* stream() = 0;

  virtual int threads() const = 0;

  // Runs body(0) to body(parts - 1) on torch's threads, and rethrows what any of them threw.
  virtual void run_parts(int parts, const std::function<void(int)>& body) const = 0;

  // Keeps a resource of the back end alive until the call ends.
  void keep(std::shared_ptr<void> resource) { kept_.push_back(std::move(resource)); }

  // The back end's state for this call, which starts empty.
  std::shared_ptr<void>& state() { return state_; }

 protected:
  ~Context() = default;

 private:
  std::vector<std::shared_ptr<void>> kept_;
  std::shared_ptr<void> state_;
};

}  // namespace rle
