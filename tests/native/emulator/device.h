// The emulated device: its memory, its limits, and a count of the work it is given.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <typeinfo>

#include "core/context.h"

namespace rle::emulator {

inline constexpr int64_t kMaxGridBlocks = INT32_MAX;
// So few that small tests take several grid strides.
inline constexpr int64_t kMaxLoopBlocks = 3;

enum class Work : uint8_t { kLaunch, kWait, kUpload, kDownload };

// Throws, and leaves the message for the test, which fails even if it catches the exception.
[[noreturn]] void fail(const std::string& fault);

void poison(void* memory, int64_t bytes);

// Poisoned memory between guards, for as long as the context lives. As on a GPU, the host gets a
// segmentation fault if it touches this outside run().
void* allocate(Context& context, int64_t bytes);

// One piece of work at a time has the device. Afterwards the guards are checked.
void run(Work work, const std::function<void()>& body);

void copy(Work work, void* to, const void* from, int64_t bytes);

// Gives the flag that tells whether the kernel has been launched.
bool& list_kernel(const std::type_info& kernel) noexcept;

struct Launch {
  int64_t blocks;
  int64_t parameter_bytes;
  int64_t shared_bytes;
  int64_t shared_alignment;
};

// Runs body(shared memory) on every thread. Blocks run one after another, in shuffled order.
void launch(const Launch& shape, const std::function<void(void*)>& body);

}  // namespace rle::emulator
