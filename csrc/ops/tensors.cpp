#include "ops/tensors.h"

#include <algorithm>
#include <array>

#include "core/errors.h"

namespace rle::ops {
namespace {

using torch::headeronly::ScalarType;

// In the order of Dtype. The C interface of torch 2.10 has no getters for two of them.
const std::array<int32_t, kDtypeCount>& torch_codes() {
  static const std::array<int32_t, kDtypeCount> codes = {
      aoti_torch_dtype_bool(),
      aoti_torch_dtype_uint8(),
      aoti_torch_dtype_uint16(),
      aoti_torch_dtype_uint32(),
      aoti_torch_dtype_uint64(),
      aoti_torch_dtype_int8(),
      aoti_torch_dtype_int16(),
      aoti_torch_dtype_int32(),
      aoti_torch_dtype_int64(),
      aoti_torch_dtype_float8_e4m3fn(),
      aoti_torch_dtype_float8_e5m2(),
      aoti_torch_dtype_float8_e4m3fnuz(),
      aoti_torch_dtype_float8_e5m2fnuz(),
      aoti_torch_dtype_float16(),
      aoti_torch_dtype_bfloat16(),
      aoti_torch_dtype_float32(),
      aoti_torch_dtype_float64(),
      static_cast<int32_t>(ScalarType::Float8_e8m0fnu),
      static_cast<int32_t>(ScalarType::Float4_e2m1fn_x2),
      aoti_torch_dtype_complex64(),
      aoti_torch_dtype_complex128()};
  return codes;
}

int32_t code_of(const Tensor& tensor) {
  int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  return code;
}

}  // namespace

std::string name_of(Device device) {
  return device.kind == DeviceKind::kCpu ? "cpu" : concat("cuda:", device.index);
}

Device device_of(const Tensor& tensor, std::string_view name) {
  if (!tensor.defined()) refuse(name, " must be a tensor, but got None");
  if (tensor.is_cpu()) return {DeviceKind::kCpu, -1};
  if (!tensor.is_cuda()) refuse(name, " must be on the CPU or a CUDA device, but is on another");
  return {DeviceKind::kCuda, tensor.get_device_index()};
}

std::optional<Dtype> supported_dtype_of(const Tensor& tensor) {
  static const auto dtypes = [] {
    std::array<std::optional<Dtype>, INT8_MAX + 1> by_code;
    for (int dtype = 0; dtype < kDtypeCount; ++dtype)
      by_code.at(torch_codes()[dtype]) = static_cast<Dtype>(dtype);
    return by_code;
  }();
  return dtypes[code_of(tensor) & INT8_MAX];
}

Dtype dtype_of(const Tensor& tensor, std::string_view name) {
  if (const std::optional<Dtype> dtype = supported_dtype_of(tensor)) return *dtype;
  refuse(name, " must be bool, an integer of 8 to 64 bits, a real float, complex64 or complex128, ",
         "but got ", torch::headeronly::toString(static_cast<ScalarType>(code_of(tensor))));
}

std::span<const int64_t> shape_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.data(), sizes.size()};
}

std::span<const int64_t> strides_of(const Tensor& tensor) {
  const auto strides = tensor.strides();
  return {strides.data(), strides.size()};
}

Layout layout_of(const Tensor& tensor) { return collapse(shape_of(tensor), strides_of(tensor)); }

bool is_aligned(const Tensor& tensor, Dtype dtype) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % min_of(width_of(dtype), 8) == 0;
}

AtenTensorHandle new_handle(const Tensor& tensor) {
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(tensor.get(), &handle));
  return handle;
}

int32_t torch_code_of(Dtype dtype) { return torch_codes()[static_cast<int>(dtype)]; }

}  // namespace rle::ops
