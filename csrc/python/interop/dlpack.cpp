#include "python/interop/dlpack.h"

#include "core/errors.h"

namespace rle::python {
namespace {

void read_device(ForeignArray& array, DLDevice device, const std::string& source) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return;
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged) {
    refuse("the device in ", source, " must be the CPU or CUDA, but got device type ",
           static_cast<int>(device.device_type));
  }
  array.cuda = true;
  array.device_index = device.device_id;
}

// CuPy divides its byte strides by the element size as unsigned numbers, so a stride of -k comes
// out as 2^64 / size - k. No real stride is that long.
int64_t restore_sign(int64_t stride, int64_t size) {
  if (size == 1 || stride < 0) return stride;
  const auto half = static_cast<int64_t>((uint64_t{1} << 63) / size);  // Of 2^64 / size.
  return stride / half == 1 ? stride - half - half : stride;
}

void read_geometry(ForeignArray& array, const DLTensor& tensor, const std::string& source) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxDims) {
    refuse("the ndim in ", source, " must be from 0 to ", kMaxDims, ", but got ", tensor.ndim);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    refuse("the shape in ", source, " must have ", tensor.ndim, " sizes, but is null");
  }
  const int64_t lanes = tensor.dtype.lanes / array.type->lanes;
  if (lanes == 0) refuse("the lanes in ", source, " must be at least 1, but got 0");

  array.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  if (lanes > 1) array.shape.push_back(lanes);
  if (tensor.strides == nullptr) return;
  array.strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  for (int64_t& stride : array.strides) {
    const int64_t signed_stride = array.cuda ? restore_sign(stride, array.step()) : stride;
    if (__builtin_mul_overflow(signed_stride, lanes * array.step(), &stride)) {
      refuse("the strides in ", source, " must span fewer than 2^63 bytes, but one is ",
             signed_stride);
    }
  }
  if (lanes > 1) array.strides.push_back(array.step());
}

ForeignArray read_tensor(const DLTensor& tensor, uint64_t flags, const std::string& name) {
  const std::string source = "the DLPack tensor of " + name;
  ForeignArray array;
  // Padded sub-byte numbers take a whole byte each, so they cannot be a packed pair.
  const bool padded = (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0;
  array.type =
      type_of_dlpack(tensor.dtype.code, tensor.dtype.bits, padded ? 1 : tensor.dtype.lanes);
  if (array.type == nullptr) {
    throw WrongType(concat(name, " must be ", kAllowedTypes, ", but got DLPack dtype code ",
                           int{tensor.dtype.code}, " with ", int{tensor.dtype.bits}, " bits"));
  }
  array.readonly = (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  array.copied = (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
  array.packed = array.type->bits == 4 && !padded;
  read_device(array, tensor.device, source);
  read_geometry(array, tensor, source);

  const auto data = reinterpret_cast<uintptr_t>(tensor.data);
  if (data != 0 && __builtin_add_overflow(data, tensor.byte_offset, &array.address)) {
    refuse("the byte_offset in ", source, " must stay inside the address space, but got ",
           tensor.byte_offset);
  }
  validate_address(array, validate(array, source), source);
  return array;
}

struct Export {
  DLManagedTensor managed;
  ArrayView view;
  void* owner;
  void (*release)(void*);
};

void delete_export(DLManagedTensor* managed) {
  const auto* exported = static_cast<Export*>(managed->manager_ctx);
  exported->release(exported->owner);
  delete exported;
}

}  // namespace

ForeignArray read_dlpack(const DLManagedTensor& managed, const std::string& name) {
  return read_tensor(managed.dl_tensor, 0, name);
}

ForeignArray read_dlpack(const DLManagedTensorVersioned& managed, const std::string& name) {
  // Another major version may lay out everything after the deleter differently.
  if (managed.version.major != DLPACK_MAJOR_VERSION) {
    refuse(name, " must have DLPack major version ", DLPACK_MAJOR_VERSION, ", but got version ",
           managed.version.major, ".", managed.version.minor);
  }
  return read_tensor(managed.dl_tensor, managed.flags, name);
}

DLManagedTensor* export_dlpack(ArrayView view, std::optional<int32_t> cuda_index, void* owner,
                               void (*release)(void*)) {
  const DLTensor tensor = {
      .data = reinterpret_cast<void*>(view.address),  // NOLINT(performance-no-int-to-ptr)
      .device = {cuda_index ? kDLCUDA : kDLCPU, cuda_index.value_or(0)},
      .ndim = static_cast<int32_t>(view.shape.size()),
      .dtype = {static_cast<uint8_t>(view.type->code),
                static_cast<uint8_t>(view.type->bits / view.type->lanes),
                static_cast<uint16_t>(view.type->lanes)},
      .shape = view.shape.data(),  // Moving a vector leaves its elements in place.
      .strides = view.strides.data(),
      .byte_offset = 0};
  auto* result = new Export{{tensor, nullptr, &delete_export}, std::move(view), owner, release};
  result->managed.manager_ctx = result;
  return &result->managed;
}

}  // namespace rle::python
