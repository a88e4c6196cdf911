// swapcontext makes a system call for each switch. So a context only gets a fiber onto its stack,
// and the compiler's own setjmp and longjmp do the switching.
#include "fiber.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdlib>
#include <utility>

namespace rle::emulator {
namespace {

// No power of two, or the tops of all stacks would compete for one cache set.
constexpr size_t kStackBytes = (size_t{256} << 10) + 320;

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

void Fiber::start_over(void (*entry)()) {
  if (memory_ == nullptr) memory_ = std::make_unique_for_overwrite<char[]>(kStackBytes);
  ASAN_UNPOISON_MEMORY_REGION(memory_.get(), kStackBytes);
  stack_ = memory_.get();
  stack_bytes_ = kStackBytes;
  entry_ = entry;
}

// Not instrumented, because AddressSanitizer takes a jump for the end of the frames it leaves.
[[gnu::noinline, gnu::no_sanitize_address]] void Fiber::switch_to(Fiber& next) {
  void* fake_stack = nullptr;
  leaving = this;
  arriving = &next;
  if (__builtin_setjmp(place_) == 0) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
#endif
    next.resume();
  }
  arrive(fake_stack);
}

[[gnu::noinline, gnu::no_sanitize_address]] void Fiber::resume() {
  if (entry_ == nullptr) __builtin_longjmp(place_, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = memory_.get();
  context.uc_stack.ss_size = stack_bytes_;
  makecontext(&context, enter, 0);
  setcontext(&context);
  std::abort();
}

void Fiber::enter() {
  arrive(nullptr);
  std::exchange(arriving->entry_, nullptr)();
}

void Fiber::arrive([[maybe_unused]] void* fake_stack) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

}  // namespace rle::emulator
