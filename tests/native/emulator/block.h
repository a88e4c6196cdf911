// Runs the threads of one block as fibers. A thread runs undisturbed from one meeting to the next,
// and warps and lanes take their turns in a new order each time, so a missing barrier shows.
#pragma once

#include <cstdint>
#include <functional>
#include <source_location>
#include <string>

namespace rle::emulator {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

using Site = std::source_location;

struct Position {
  int thread = 0;
  int64_t block = 0;
  int64_t blocks = 0;
};

inline constinit Position running;

// Runs `body` on every thread of block `running.block`. Returns what went wrong, or nothing.
std::string run_block(const std::function<void()>& body);

enum class Group : uint8_t { kWarp, kBlock };

// Waits until the whole group has come to this site. True for the first thread to go on.
bool meet(Group group, const Site& site);

// Ends the block, whose threads never run again.
void abandon_block(const char* fault, const Site& site);

inline void check_alignment(const void* address, size_t alignment, const Site& site) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    abandon_block("a misaligned vector access", site);
  }
}

void seed(uint32_t value);
int random_below(int limit);

}  // namespace rle::emulator
