// Describes torch's tensors with the types of core/.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/backend.h"
#include "core/dtype.h"
#include "core/layout.h"

namespace rle::ops {

using Tensor = torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Tensors = std::vector<Tensor>;
using Shape = std::vector<int64_t>;

struct Device {
  DeviceKind kind;
  int32_t index;

  bool operator==(const Device&) const = default;
};

std::string name_of(Device device);

// In each of these, `name` is the argument that an error names.
Device device_of(const Tensor& tensor, std::string_view name);
Dtype dtype_of(const Tensor& tensor, std::string_view name);
std::optional<Dtype> supported_dtype_of(const Tensor& tensor);

std::span<const int64_t> shape_of(const Tensor& tensor);
std::span<const int64_t> strides_of(const Tensor& tensor);
Layout layout_of(const Tensor& tensor);

// Checks nothing, so it is only for tensors that the call has allocated.
template <class T>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

// torch.frombuffer can place elements at any address, and kernels cannot read those.
bool is_aligned(const Tensor& tensor, Dtype dtype);

// A new handle of torch's C interface, which the caller owns.
AtenTensorHandle new_handle(const Tensor& tensor);

// The number that torch's C interface gives the dtype.
int32_t torch_code_of(Dtype dtype);

}  // namespace rle::ops
