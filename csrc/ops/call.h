#pragma once

#include <torch/csrc/stable/accelerator.h>

#include <map>
#include <memory>

#include "core/context.h"
#include "core/maps.h"
#include "ops/registration.h"

namespace rle::ops {

// A contiguous, uninitialised tensor.
Tensor empty_on(Device device, std::span<const int64_t> shape, Dtype dtype);

// One operator call: picks the back end, makes its device current, and owns its scratch memory.
class Call final : public Context {
 public:
  // The call runs on the device of `leader`, the argument called `name`.
  Call(const Tensor& leader, std::string_view name);

  const Backend& backend() const { return *backend_; }
  Device device() const { return device_; }

  // Makes its device current again, after a call on another one.
  void activate() {
    if (guard_) guard_->set_index(device_.index);
  }

  // Checks that an input is on this device and has its memory, and returns its address.
  // A misaligned input is replaced by a copy, so read its layout afterwards.
  const char* read(Tensor& input, std::string_view name) const;

  // Likewise for a destination, which must be aligned and must not overlap itself.
  char* write(const Tensor& destination, std::string_view name) const;

  Tensor empty(std::span<const int64_t> shape, Dtype dtype) const;
  Tensor empty(int64_t size, Dtype dtype) const { return empty({&size, 1}, dtype); }

  // A contiguous copy of a tensor on this device, which may be misaligned.
  Tensor copy_of(const Tensor& tensor, std::string_view name) const;

  template <class T>
  T* scratch(int64_t count) {
    static_assert(std::is_trivially_copyable_v<T>, "Nothing constructs or destroys scratch.");
    int64_t bytes = 0;
    if (__builtin_mul_overflow(count, sizeof(T), &bytes)) bytes = kInt64Max - 1;
    return static_cast<T*>(allocate(bytes));
  }

  // See Note [Maps] in core/maps.h.
  void map(int64_t count, const maps::Any& step) { backend_->maps.run(*this, count, step); }

  // Waits for the device.
  template <class T>
  T fetch(const T* on_device) {
    T result;
    backend_->maps.fetch(*this, &result, on_device, sizeof(T));
    return result;
  }

  void* allocate(int64_t bytes) override;
  bool allocated(const void* data) const override;
  void* stream() override;
  int threads() const override;
  void run_parts(int parts, const std::function<void(int)>& body) const override;

 private:
  void check_memory(const Tensor& tensor, std::string_view name) const;

  std::string_view leader_name_;
  Device device_;
  const Backend* backend_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  mutable std::map<const void*, const void*> big_allocations_;  // On the host: each end and start.
  Tensors scratch_;
  std::vector<std::unique_ptr<char[]>> small_scratch_;
  // Small allocations share a tensor on a GPU, and on the CPU `first_scratch_`. This is what is
  // left.
  std::span<char> spare_;
  alignas(64) char first_scratch_[2048];
};

}  // namespace rle::ops
