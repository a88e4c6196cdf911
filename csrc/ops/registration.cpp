#include "ops/registration.h"

#include <algorithm>
#include <map>

#include "ops/shim.h"

namespace rle::ops {
namespace {

// From this many elements on, a call lets other Python threads run.
constexpr int64_t kLongCallElements = 8192;

// The dispatcher converts a longer list faster than the caller's checks of each item would.
constexpr size_t kMostListedTensors = 8;

thread_local DirectCall* running_call = nullptr;

std::map<std::string_view, DirectKernel>& direct_kernels() {
  static std::map<std::string_view, DirectKernel> kernels;
  return kernels;
}

}  // namespace

void KernelLibrary::impl(const char* name, const Kernel& kernel) const {
  library_.impl(name, kernel.boxed);
  direct_kernels()[name] = kernel.direct;
}

DirectKernel find_direct_kernel(std::string_view name) {
  const auto found = direct_kernels().find(name);
  return found != direct_kernels().end() ? found->second : nullptr;
}

TensorConverters tensor_converters() {
  return {
      find_in_torch<int32_t(void*, TensorHandle*)>("libtorch_cpu.so", "torch_tensor_from_pyobject"),
      find_in_torch<int32_t(TensorHandle, void*, void**)>("libtorch_cpu.so",
                                                          "torch_tensor_to_pyobject"),
      [](TensorHandle handle) {
        return aoti_torch_delete_tensor_object(static_cast<AtenTensorHandle>(handle));
      }};
}

// Tensors of 2^31 elements or more are left to callers that know of the argument `wide`. Autograd's
// lazy zeros have no address until the dispatcher gives them one.
bool DirectCall::read(Object object, OptionalTensor& to) {
  if (caller_.is_none(object)) return true;
  const TensorHandle handle = caller_.tensor(object);
  if (handle == nullptr) return false;
  const Tensor& tensor = to.emplace(static_cast<AtenTensorHandle>(handle));
  const std::optional<Dtype> dtype = supported_dtype_of(tensor);
  const bool on_cpu = tensor.is_cpu();
  const int64_t elements = tensor.numel();
  int32_t layout = 0;
  aoti_torch_get_layout(tensor.get(), &layout);
  is_long_ |= !on_cpu || elements > kLongCallElements;
  return dtype && layout == aoti_torch_layout_strided() && (on_cpu || tensor.is_cuda()) &&
         elements <= INT32_MAX && (elements == 0 || tensor.const_data_ptr() != nullptr) &&
         !(is_complex(*dtype) && caller_.is_conjugated(object));
}

bool DirectCall::read(Object object, Tensors& to) {
  const auto items = caller_.items(object);
  return items && items->size() <= kMostListedTensors &&
         std::ranges::all_of(*items, [&](Object item) {
           OptionalTensor tensor;
           if (!read(item, tensor) || !tensor) return false;
           to.push_back(std::move(*tensor));
           return true;
         });
}

bool DirectCall::read(Object object, Shape& to) {
  const auto items = caller_.items(object);
  if (items) to.reserve(items->size());
  return items &&
         std::ranges::all_of(*items, [&](Object item) { return read(item, to.emplace_back()); });
}

void DirectCall::begin() {
  outer_ = std::exchange(running_call, this);
  had_grad_mode_ = aoti_torch_grad_mode_is_enabled();
  aoti_torch_grad_mode_set_enabled(false);
  if (is_long_) caller_.let_others_run();
}

DirectCall::~DirectCall() {
  if (!outer_) return;
  running_call = *outer_;
  aoti_torch_grad_mode_set_enabled(had_grad_mode_);
}

void DirectCall::note_large_allocation() {
  if (running_call != nullptr) running_call->caller_.let_others_run();
}

void DirectCall::give(std::span<const Tensor> results, DirectCaller::Form form) {
  // Making Python objects may run other Python code, whose operators must not let go of the GIL.
  running_call = nullptr;
  aoti_torch_grad_mode_set_enabled(had_grad_mode_);
  caller_.resume();
  std::array<TensorHandle, 8> few;
  std::vector<TensorHandle> many(results.size() > few.size() ? results.size() : 0);
  const std::span handles(many.empty() ? few.data() : many.data(), results.size());
  std::ranges::transform(results, handles.begin(), new_handle);
  caller_.give(handles, form);
}

}  // namespace rle::ops
