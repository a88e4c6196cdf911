#include "block.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "core/errors.h"
#include "fiber.h"

namespace rle::emulator {
namespace {

constexpr int kWarps = kBlockThreads / kWarpThreads;

// Where a thread waits. One that has finished has no group.
struct Stop {
  std::optional<Group> group;
  Site site;

  bool operator==(const Stop& other) const {
    return group == other.group && site.line() == other.site.line() &&
           site.column() == other.site.column() && site.file_name() == other.site.file_name();
  }
};

std::string text_of(const Site& site) { return concat(site.file_name(), ":", site.line()); }

std::minstd_rand generator;  // NOLINT(bugprone-random-generator-seed): failures must repeat.
Fiber scheduler;
std::array<Fiber, kBlockThreads> fibers;
std::array<Stop, kBlockThreads> stops;
const std::function<void()>* thread_body = nullptr;
std::string block_fault;
bool meeting_ended = false;

// Lanes take turns in the order turn ^ lane_order.
int turn = 0;
int lane_order = 0;

void stop_at(const Stop& stop) {
  const int thread = running.thread;
  stops[thread] = stop;
  if (++turn == kWarpThreads) return fibers[thread].switch_to(scheduler);
  running.thread = thread / kWarpThreads * kWarpThreads + (turn ^ lane_order);
  fibers[thread].switch_to(fibers[running.thread]);
}

[[noreturn]] void run_thread() {
  while (true) {
    (*thread_body)();
    stop_at({});
  }
}

bool stopped_together(int thread, int other) {
  if (stops[thread] == stops[other]) return true;
  const auto state = [](int index) {
    const Stop& stop = stops[index];
    return concat("thread ", index, stop.group ? " waits at " + text_of(stop.site) : " has ended");
  };
  block_fault = concat("a barrier or warp operation that not all threads reach: ", state(thread),
                       ", but ", state(other));
  return false;
}

// Up to the next barrier, or the end.
bool run_warp(int first) {
  while (true) {
    turn = 0;
    lane_order = random_below(kWarpThreads);
    running.thread = first + lane_order;
    scheduler.switch_to(fibers[running.thread]);
    if (!block_fault.empty()) return false;
    for (int lane = 1; lane < kWarpThreads; ++lane) {
      if (!stopped_together(first, first + lane)) return false;
    }
    if (stops[first].group != Group::kWarp) return true;
    meeting_ended = true;
  }
}

bool run_warps() {
  std::array<int, kWarps> warps{};
  std::iota(warps.begin(), warps.end(), 0);
  do {
    std::ranges::shuffle(warps, generator);
    for (const int warp : warps) {
      if (!run_warp(warp * kWarpThreads)) return false;
      if (!stopped_together(warps[0] * kWarpThreads, warp * kWarpThreads)) return false;
    }
    meeting_ended = true;
  } while (stops[0].group);
  return true;
}

}  // namespace

std::string run_block(const std::function<void()>& body) {
  // Fibers serve block after block, unless a fault has left them inside a kernel.
  if (thread_body == nullptr || !block_fault.empty()) {
    for (Fiber& fiber : fibers) fiber.start_over(run_thread);
  }
  thread_body = &body;
  block_fault.clear();
  meeting_ended = false;
  return run_warps() ? "" : block_fault;
}

bool meet(Group group, const Site& site) {
  stop_at({group, site});
  return std::exchange(meeting_ended, false);
}

void abandon_block(const char* fault, const Site& site) {
  block_fault = concat(fault, " by thread ", running.thread, " at ", text_of(site));
  fibers[running.thread].switch_to(scheduler);
}

void seed(uint32_t value) { generator.seed(value); }

int random_below(int limit) { return static_cast<int>(generator() / 256 % limit); }

}  // namespace rle::emulator
