// Note [Direct calls]
// Torch's dispatcher takes longer than encoding thousands of elements. So where it would do nothing
// but reach the kernel, the Python module calls that itself; python/direct.cpp decides when. Every
// operator gets such an entry as it is registered, which reads arguments by the kernel's C++ types.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/backend.h"

namespace rle::ops {

// An AtenTensorHandle of torch's C interface. Whoever receives one owns it.
using TensorHandle = void*;

// The Python side of one direct call. Where a reader finds an object of another kind, it gives
// nothing, and the call is left to the dispatcher.
class DirectCaller {
 public:
  using Object = void*;

  virtual bool is_none(Object) const = 0;
  virtual std::optional<bool> flag(Object) const = 0;
  virtual std::optional<int64_t> integer(Object) const = 0;
  virtual std::optional<double> real(Object) const = 0;
  virtual std::optional<std::span<const Object>> items(Object) const = 0;
  virtual TensorHandle tensor(Object) const = 0;
  virtual bool is_conjugated(Object) const = 0;

  // Small work keeps the GIL, since getting it back from another thread would take far longer. It
  // is let go once the call turns out to be long, and taken again before the results are given.
  virtual void let_others_run() = 0;
  virtual void resume() = 0;

  enum class Form : uint8_t { kTensor, kTuple, kList };
  virtual void give(std::span<const TensorHandle> results, Form) = 0;

 protected:
  ~DirectCaller() = default;
};

// Returns false, before it has done any work, if the dispatcher must take the call.
using DirectKernel = bool (*)(DirectCaller&, std::span<const DirectCaller::Object> arguments);

// Returns null for an operator without results.
RLE_EXPORT DirectKernel find_direct_kernel(std::string_view name);

// From 2.14 on, torch's C interface converts Python's tensors. Before that, these are null.
struct TensorConverters {
  int32_t (*from_python)(void* object, TensorHandle* handle);
  int32_t (*to_python)(TensorHandle handle, void* type, void** object);
  int32_t (*free_handle)(TensorHandle handle);
};
RLE_EXPORT TensorConverters tensor_converters();

}  // namespace rle::ops
