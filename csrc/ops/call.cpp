#include "ops/call.h"

#include <sys/mman.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <exception>
#include <numeric>

#include "core/errors.h"
#include "core/overlap.h"
#include "cpu/backend.h"
#include "ops/controls.h"
#include "ops/shim.h"

namespace rle {
namespace {

std::atomic<const Backend*>& installed(DeviceKind kind) {
  static std::atomic<const Backend*> for_cpu = &cpu::backend();
  static std::atomic<const Backend*> for_cuda = nullptr;
  return kind == DeviceKind::kCpu ? for_cpu : for_cuda;
}

}  // namespace

void install_backend(DeviceKind kind, const Backend& backend) { installed(kind) = &backend; }

namespace ops {
namespace {

// Scratch up to this size gets no tensor, which costs more to make than a small call costs to run.
constexpr int64_t kSmallBytes = int64_t{64} << 10;

// Page faults outweigh the work on a big fresh output, unless its pages are huge ones.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end)
    madvise(static_cast<char*>(data) + (begin - address), end - begin, MADV_HUGEPAGE);
#endif
}

// A view of the elements as rows of bytes, which does not keep them alive.
Tensor bytes_of(const Tensor& tensor, const Layout& layout) {
  const auto width = static_cast<int64_t>(tensor.element_size());
  Shape sizes;
  Shape strides;
  for (int dim = layout.rank - 1; dim >= 0; --dim) {
    sizes.push_back(layout.sizes[dim]);
    strides.push_back(layout.strides[dim] * width);
  }
  sizes.push_back(width);
  strides.push_back(1);
  return torch::stable::from_blob(const_cast<void*>(tensor.const_data_ptr()), sizes, strides,
                                  tensor.device(), torch::headeronly::ScalarType::Byte);
}

}  // namespace

bool cpu_calls_wait() { return installed(DeviceKind::kCpu).load()->waits; }

bool cuda_backend_ready() {
  return installed(DeviceKind::kCuda) != nullptr && stream_getter() != nullptr;
}

Tensor empty_on(Device device, std::span<const int64_t> shape, Dtype dtype) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(checked_numel(shape, "shape"), width_of(dtype), &bytes)) {
    refuse("shape ", shape_text(shape), " of ", name_of(dtype), " needs more than 2^63 bytes");
  }
  if (bytes > kSmallBytes) DirectCall::note_large_allocation();
  const int64_t one = 1;
  Shape many(shape.size() > 1 ? shape.size() : 0, 1);  // Most outputs are 1-D, and need no vector.
  for (size_t dim = many.size(); dim-- > 1;) {
    many[dim - 1] = many[dim] * max_of<int64_t>(shape[dim], 1);
  }
  const int64_t* strides = many.empty() ? &one : many.data();
  const bool on_cpu = device.kind == DeviceKind::kCpu;
  // In deterministic mode torch fills every new tensor, which on CUDA it cannot do for float4.
  const bool as_bytes = !on_cpu && dtype == Dtype::kFloat4E2M1FNX2;
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(
          std::ssize(shape), shape.data(), strides, torch_code_of(as_bytes ? Dtype::kUInt8 : dtype),
          on_cpu ? aoti_torch_device_type_cpu() : aoti_torch_device_type_cuda(), device.index,
          &handle) != AOTI_TORCH_SUCCESS) {
    allocation_failed(device.kind, device.index, bytes);
  }
  Tensor tensor(handle);
  if (as_bytes) {  // Despite its name, this view serves every device.
    TORCH_ERROR_CODE_CHECK(aoti_torch_cpu_view_dtype(tensor.get(), torch_code_of(dtype), &handle));
    return Tensor(handle);
  }
  if (on_cpu && bytes > kSmallBytes) advise_huge_pages(tensor.mutable_data_ptr(), bytes);
  return tensor;
}

Call::Call(const Tensor& leader, std::string_view name)
    : leader_name_(name), device_(device_of(leader, name)), backend_(installed(device_.kind)) {
  if (device_.kind == DeviceKind::kCpu) {
#ifndef __SANITIZE_ADDRESS__  // It checks the bounds of scratch only if each has its own
                              // allocation.
    if (!backend_->waits) spare_ = first_scratch_;
#endif
    return;
  }
  if (!cuda_backend_ready()) {
    throw std::runtime_error(concat(
        name, " is a CUDA tensor, but rle has no CUDA kernels loaded. With nvcc on PATH, rebuild ",
        "from the source folder: RLE_CUDA=ON pip install --force-reinstall --no-deps . ",
        "(`python -m rle` tells what is missing; a C++ program must also load librle_cuda.so)"));
  }
  guard_.emplace(device_.index);
}

void Call::check_memory(const Tensor& tensor, std::string_view name) const {
  const Device actual = device_of(tensor, name);
  if (actual != device_) {
    refuse(name, " must be on the device of ", leader_name_, ", ", name_of(device_), ", but is on ",
           name_of(actual));
  }
  const int64_t elements = tensor.numel();
  if (elements == 0) return;
  // Sharded training frees the storage under a live tensor with resize_(0).
  int64_t available = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(tensor.get(), &available));
  const int64_t extent = tensor.is_contiguous() ? elements : extent_of(layout_of(tensor));
  const int64_t needed =
      (tensor.storage_offset() + extent) * static_cast<int64_t>(tensor.element_size());
  if (available < needed) {
    refuse(name, " needs ", needed, " bytes of storage, but its storage holds ", available);
  }
}

const char* Call::read(Tensor& input, std::string_view name) const {
  check_memory(input, name);
  if (!is_aligned(input, dtype_of(input, name))) input = copy_of(input, name);
  const auto* data = static_cast<const char*>(input.const_data_ptr());
  // Autograd's lazy zeros have a storage of full size, at no address.
  if (data == nullptr && input.numel() > 0) refuse(name, " must have memory, but has none");
  return data;
}

char* Call::write(const Tensor& destination, std::string_view name) const {
  check_memory(destination, name);
  if (!is_aligned(destination, dtype_of(destination, name))) {
    refuse(name, " must start at an address that is a multiple of its element size");
  }
  if (overlaps_itself(layout_of(destination))) {
    refuse(name, " must not have elements that overlap in memory, as expand() makes, but has ",
           "shape ", shape_text(shape_of(destination)), " with strides ",
           shape_text(strides_of(destination)));
  }
  return static_cast<char*>(destination.mutable_data_ptr());
}

Tensor Call::empty(std::span<const int64_t> shape, Dtype dtype) const {
  Tensor tensor = empty_on(device_, shape, dtype);
  const int64_t bytes = checked_numel(shape, "shape") * width_of(dtype);
  if (device_.kind == DeviceKind::kCpu && bytes > kSmallBytes) {
    const auto* data = static_cast<const char*>(tensor.const_data_ptr());
    big_allocations_[data + bytes] = data;
  }
  return tensor;
}

// Not clone(), which would hide that memory ran out, and which crashes on a misaligned complex128.
Tensor Call::copy_of(const Tensor& tensor, std::string_view name) const {
  const Dtype dtype = dtype_of(tensor, name);
  Tensor copy = empty(shape_of(tensor), dtype);
  if (is_aligned(tensor, dtype)) return torch::stable::copy_(copy, tensor);
  const Layout layout = layout_of(tensor);
  Layout packed = layout;
  std::exclusive_scan(layout.sizes, layout.sizes + layout.rank, packed.strides, int64_t{1},
                      std::multiplies<>());
  Tensor bytes = bytes_of(copy, packed);
  torch::stable::copy_(bytes, bytes_of(tensor, layout));
  return copy;
}

bool Call::allocated(const void* data) const {
  const auto found = big_allocations_.upper_bound(data);
  return found != big_allocations_.end() && !std::less()(data, found->second);
}

void* Call::allocate(int64_t bytes) {
  constexpr size_t kAlignment = 64;
  const auto new_tensor = [this](int64_t size) {
    return static_cast<char*>(scratch_.emplace_back(empty(size, Dtype::kUInt8)).mutable_data_ptr());
  };
  if (bytes > kSmallBytes) return new_tensor(bytes);
  const size_t taken = (bytes / kAlignment + 1) * kAlignment;
  if (device_.kind == DeviceKind::kCpu && spare_.size() < taken) {
    size_t room = bytes + kAlignment;
    void* data = small_scratch_.emplace_back(new char[room]).get();
    return std::align(kAlignment, bytes, data, room);
  }
  if (spare_.size() < taken) {
    const size_t size = max_of<size_t>(taken, kSmallBytes);
    spare_ = {new_tensor(static_cast<int64_t>(size)), size};
  }
  return std::exchange(spare_, spare_.subspan(taken)).data();
}

void* Call::stream() {
  void* current = nullptr;
  TORCH_ERROR_CODE_CHECK(stream_getter()(device_.index, &current));
  return current;
}

int Call::threads() const { return static_cast<int>(torch::stable::get_num_threads()); }

void Call::run_parts(int parts, const std::function<void(int)>& body) const {
  // Torch's C interface would drop the exception's type and message, so it is carried across here.
  std::atomic_flag failed;
  std::exception_ptr failure;
  torch::stable::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    try {
      for (int64_t part = begin; part < end; ++part) body(static_cast<int>(part));
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ops
}  // namespace rle
