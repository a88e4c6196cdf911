#include "device.h"

#include <cxxabi.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "block.h"
#include "core/errors.h"
#include "core/integers.h"
#include "core/macros.h"

namespace rle::emulator {
namespace {

// What every supported GPU allows. The block scans and reductions need shared memory too.
constexpr int64_t kMaxParameterBytes = 4096;
constexpr int64_t kMaxSharedBytes = (48 << 10) - 1024;

constexpr int64_t kMemoryBytes = int64_t{16} << 30;
constexpr int64_t kScratchAlignment = 64;
constexpr int64_t kGuardBytes = 1024;
constexpr char kGuardByte = 0x6B;

std::recursive_mutex device_mutex;
std::array<int64_t, 4> work_done{};
std::string first_fault;

// Allocations lie one after another in reserved address space, each after a guard.
class Memory {
 public:
  // Lets the host touch the memory.
  class Opened {
   public:
    explicit Opened(Memory& memory) : memory_(memory) { memory_.protect(PROT_READ | PROT_WRITE); }
    ~Opened() { memory_.protect(PROT_NONE); }

   private:
    Memory& memory_;
  };

  // The address is a multiple of `alignment` and of nothing greater, so luck aligns nothing.
  char* allocate(int64_t bytes, int64_t alignment) {
    const int64_t begin = ceil_div(used_ + kGuardBytes, 2 * alignment) * 2 * alignment + alignment;
    if (bytes < 0) fail(concat("an allocation of ", bytes, " bytes"));
    if (bytes > kMemoryBytes - begin - kGuardBytes) {
      throw std::runtime_error(concat("out of memory: the emulator cannot allocate ", bytes));
    }
    used_ = begin + bytes + kGuardBytes;
    const Opened opened(*this);
    char* data = base_ + begin;
    ASAN_UNPOISON_MEMORY_REGION(data - kGuardBytes, bytes + 2 * kGuardBytes);
    poison(data, bytes);
    for (char* guard : {data - kGuardBytes, data + bytes}) {
      std::memset(guard, kGuardByte, kGuardBytes);
      ASAN_POISON_MEMORY_REGION(guard, kGuardBytes);
    }
    live_.push_back({data, bytes});
    return data;
  }

  void release(const char* data) {
    std::erase_if(live_, [&](const Allocation& held) { return held.data == data; });
    used_ = live_.empty() ? 0 : live_.back().data - base_ + live_.back().bytes + kGuardBytes;
  }

  void check_guards() const {
    for (const auto& [data, bytes] : live_) {
      if (!is_intact(data - kGuardBytes) || !is_intact(data + bytes)) {
        fail(
            concat("an out-of-bounds write next to ", bytes, " bytes of scratch or shared memory"));
      }
    }
  }

  bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_) < kMemoryBytes;
  }

 private:
  struct Allocation {
    char* data;
    int64_t bytes;
  };

  [[gnu::no_sanitize_address]] static bool is_intact(const char* guard) {
    char changed = 0;
    for (int64_t i = 0; i < kGuardBytes; ++i) changed |= static_cast<char>(guard[i] ^ kGuardByte);
    return changed == 0;
  }

  void protect(int access) const {
    if (mprotect(base_, used_, access) != 0) std::abort();
  }

  char* base_ = static_cast<char*>(
      mmap(nullptr, kMemoryBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  int64_t used_ = 0;
  std::vector<Allocation> live_;
};

Memory memory;

std::shared_ptr<char> allocate_aligned(int64_t bytes, int64_t alignment) {
  const std::scoped_lock lock(device_mutex);
  return {memory.allocate(bytes, alignment), [](const char* data) {
            const std::scoped_lock relock(device_mutex);
            memory.release(data);
          }};
}

std::map<std::string, bool>& launched_kernels() {
  static std::map<std::string, bool> kernels;
  return kernels;
}

void check_limit(const char* what, int64_t found, int64_t least, int64_t most) {
  if (found < least || found > most) {
    fail(concat("a launch with ", found, " ", what, ", outside the limits of ", least, " to ",
                most));
  }
}

}  // namespace

void fail(const std::string& fault) {
  const std::scoped_lock lock(device_mutex);
  if (first_fault.empty()) first_fault = fault;
  throw std::runtime_error("the emulator found " + fault);
}

// Now positive and now negative, so that neither a minimum nor a maximum always hides it.
void poison(void* target, int64_t bytes) {
  std::memset(target, random_below(2) == 0 ? 0x5A : 0xA5, bytes);
}

void* allocate(Context& context, int64_t bytes) {
  const std::shared_ptr<char> data = allocate_aligned(bytes, kScratchAlignment);
  context.keep(data);
  return data.get();
}

void run(Work work, const std::function<void()>& body) {
  const std::scoped_lock lock(device_mutex);
  ++work_done.at(static_cast<size_t>(work));
  const Memory::Opened opened(memory);
  body();
  memory.check_guards();
}

void copy(Work work, void* to, const void* from, int64_t bytes) {
  if (memory.holds(work == Work::kUpload ? from : to)) fail("a copy in the wrong direction");
  run(work, [&] { std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to)); });
}

bool& list_kernel(const std::type_info& kernel) noexcept {
  return launched_kernels()[kernel.name()];
}

void launch(const Launch& shape, const std::function<void(void*)>& body) {
  check_limit("blocks", shape.blocks, 1, kMaxGridBlocks);
  check_limit("bytes of parameters", shape.parameter_bytes, 0, kMaxParameterBytes);
  check_limit("bytes of shared memory", shape.shared_bytes, 0, kMaxSharedBytes);
  const std::shared_ptr<char> shared = allocate_aligned(shape.shared_bytes, shape.shared_alignment);
  run(Work::kLaunch, [&] {
    std::vector<int64_t> blocks(shape.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    for (int left = static_cast<int>(shape.blocks); left > 0; --left) {
      std::swap(blocks[random_below(left)], blocks[left - 1]);
      running = {0, blocks[left - 1], shape.blocks};
      poison(shared.get(), shape.shared_bytes);
      const std::string fault = run_block([&] { body(shared.get()); });
      if (!fault.empty()) fail(fault);
    }
  });
}

// For tests/support/emulation.py.

extern "C" RLE_EXPORT void rle_emulator_seed(uint32_t value) { seed(value); }

extern "C" RLE_EXPORT int64_t rle_emulator_work(int work) { return work_done.at(work); }

// One name on each line.
extern "C" RLE_EXPORT const char* rle_emulator_unlaunched_kernels() {
  static std::string names;
  names.clear();
  for (const auto& [symbol, launched] : launched_kernels()) {
    if (launched) continue;
    const std::unique_ptr<char, void (*)(void*)> name(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
    names += concat(name.get(), "\n");
  }
  return names.c_str();
}

// The first fault since the last call, or "".
extern "C" RLE_EXPORT const char* rle_emulator_take_fault() {
  static std::string taken;
  taken = std::exchange(first_fault, "");
  return taken.c_str();
}

}  // namespace rle::emulator
