#pragma once

#include <cstddef>
#include <memory>

namespace rle::emulator {

// A stack and a place to go on from. One that was never started stands for the calling thread.
class Fiber {
 public:
  // The next switch to this fiber calls `entry`, which must not return.
  void start_over(void (*entry)());

  // Called on the running fiber. Returns when another switches back to it.
  void switch_to(Fiber& next);

 private:
  [[noreturn]] void resume();
  static void enter();
  static void arrive(void* fake_stack);

  void* place_[5] = {};
  void (*entry_)() = nullptr;  // Until it is called.
  std::unique_ptr<char[]> memory_;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace rle::emulator
