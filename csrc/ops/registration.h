// Registers an operator's kernel with torch's dispatcher, and for direct calls.
#pragma once

#include <array>
#include <tuple>

#include "ops/direct.h"
#include "ops/failures.h"
#include "ops/tensors.h"

namespace rle::ops {

// One direct call, from reading its arguments to the end of its kernel. See Note [Direct calls].
class DirectCall {
 public:
  using Object = DirectCaller::Object;

  explicit DirectCall(DirectCaller& caller) : caller_(caller) {}
  DirectCall(const DirectCall&) = delete;
  DirectCall& operator=(const DirectCall&) = delete;
  ~DirectCall();

  bool read(Object object, bool& to) { return take(caller_.flag(object), to); }
  bool read(Object object, int64_t& to) { return take(caller_.integer(object), to); }
  bool read(Object object, double& to) { return take(caller_.real(object), to); }
  bool read(Object object, OptionalTensor& to);
  bool read(Object object, Tensors& to);
  bool read(Object object, Shape& to);

  template <class T>
  bool read(Object object, std::optional<T>& to) {
    return caller_.is_none(object) || read(object, to.emplace());
  }

  // The kernel comes next, which runs without grad mode as it would below autograd.
  void begin();

  void give(const Tensor& result) { give({&result, 1}, DirectCaller::Form::kTensor); }
  void give(const Tensors& results) { give(results, DirectCaller::Form::kList); }
  template <class... Results>
  void give(std::tuple<Results...>&& results) {
    const auto as_array = [](Results&... each) { return std::array{std::move(each)...}; };
    give(std::apply(as_array, results), DirectCaller::Form::kTuple);
  }

  // A kernel's large allocation tells that its work is long, whatever the size of its inputs.
  static void note_large_allocation();

 private:
  template <class T>
  static bool take(const std::optional<T>& value, T& to) {
    if (value) to = *value;
    return value.has_value();
  }

  void give(std::span<const Tensor> results, DirectCaller::Form form);

  DirectCaller& caller_;
  std::optional<DirectCall*> outer_;  // Set once it has begun.
  bool had_grad_mode_ = false;
  bool is_long_ = false;
};

// A tensor that is yet to be read is held as an optional one, as a default one would allocate.
template <class Parameter>
struct DirectArgument {
  Parameter value{};
  bool read(DirectCall& call, DirectCall::Object object) { return call.read(object, value); }
  Parameter&& take() { return std::move(value); }
};

template <>
struct DirectArgument<Tensor> {
  OptionalTensor value;
  bool read(DirectCall& call, DirectCall::Object object) {
    return call.read(object, value) && value;
  }
  Tensor&& take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access)
};

template <auto kFunction, class Result, class... Parameters>
constexpr DirectKernel direct_kernel(Result (* /*function*/)(Parameters...)) {
  if constexpr (std::is_void_v<Result>) {
    return nullptr;
  } else {
    return [](DirectCaller& caller, std::span<const DirectCaller::Object> objects) {
      if (objects.size() != sizeof...(Parameters)) return false;
      DirectCall call(caller);
      std::tuple<DirectArgument<std::remove_cvref_t<Parameters>>...> arguments;
      const auto run = [&](auto&... each) {
        auto object = objects.begin();
        if (!(each.read(call, *object++) && ...)) return false;
        call.begin();
        call.give(kFunction(each.take()...));
        return true;
      };
      return std::apply(run, arguments);
    };
  }
}

// See Note [Out of memory] in ops/failures.h.
template <auto kBoxed>
void guarded(StableIValue* stack, uint64_t arguments, uint64_t results) {
  try {
    kBoxed(stack, arguments, results);
  } catch (...) {
    rethrow_from_operator();
  }
}

struct Kernel {
  void (*boxed)(StableIValue*, uint64_t, uint64_t);
  DirectKernel direct;
};

class KernelLibrary {
 public:
  explicit KernelLibrary(torch::stable::detail::StableLibrary& library) : library_(library) {}
  void impl(const char* name, const Kernel& kernel) const;

 private:
  torch::stable::detail::StableLibrary& library_;
};

}  // namespace rle::ops

// Takes the place of TORCH_BOX.
#define RLE_BOX(function)                                    \
  (rle::ops::Kernel{rle::ops::guarded<&TORCH_BOX(function)>, \
                    rle::ops::direct_kernel<function>(function)})

// Opens a block that registers kernels with `library`, for the CPU and for CUDA alike.
#define RLE_REGISTER_KERNELS(library) \
  RLE_REGISTER_KERNELS_IN(C10_CONCATENATE(register_kernels_, __COUNTER__), library)

// The function needs a name of its own, as several files are compiled as one.
#define RLE_REGISTER_KERNELS_IN(function, library)                                              \
  static void function(const rle::ops::KernelLibrary&);                                         \
  STABLE_TORCH_LIBRARY_IMPL(rle, CPU, for_cpu) { function(rle::ops::KernelLibrary(for_cpu)); }  \
  STABLE_TORCH_LIBRARY_IMPL(rle, CUDA, for_gpu) { function(rle::ops::KernelLibrary(for_gpu)); } \
  static void function(const rle::ops::KernelLibrary&(library))
