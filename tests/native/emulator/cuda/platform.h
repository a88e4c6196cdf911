// The host twin of csrc/cuda/platform.h, which documents each name. With this folder first on the
// include path, the CUDA sources compile unchanged into a back end for CPU tensors.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <type_traits>
#include <typeinfo>

#include "block.h"
#include "core/backend.h"
#include "core/context.h"
#include "core/errors.h"
#include "core/integers.h"
#include "device.h"

#define RLE_DEVICE inline
#define RLE_DEVICE_TABLE inline const
#define RLE_UNROLL
#define RLE_NO_UNROLL

namespace rle::cuda {

inline constexpr DeviceKind kDeviceKind = DeviceKind::kCpu;
using emulator::kBlockThreads;
using emulator::kMaxGridBlocks;
using emulator::kMaxLoopBlocks;
using emulator::kWarpThreads;

inline int thread_index() { return emulator::running.thread; }
inline int64_t block_index() { return emulator::running.block; }
inline int64_t grid_blocks() { return emulator::running.blocks; }

inline void sync_block(emulator::Site site = emulator::Site::current()) {
  emulator::meet(emulator::Group::kBlock, site);
}

inline void sync_warp(emulator::Site site = emulator::Site::current()) {
  emulator::meet(emulator::Group::kWarp, site);
}

// Gives every lane the values of all, after the first to go on has called finish(values).
template <class T, class Finish>
const T* exchange_in_warp(T value, const Finish& finish, const emulator::Site& site) {
  static T offered[kWarpThreads];
  static T taken[kWarpThreads];
  offered[thread_index() % kWarpThreads] = value;
  if (emulator::meet(emulator::Group::kWarp, site)) {
    std::copy_n(offered, kWarpThreads, taken);
    finish(taken);
  }
  return taken;
}

template <class T>
T shuffle(T value, int source_lane, emulator::Site site = emulator::Site::current()) {
  return exchange_in_warp(value, [](T*) {}, site)[source_lane & (kWarpThreads - 1)];
}

template <class T>
T* hold_shared(T* address, emulator::Site site = emulator::Site::current()) {
  return shuffle(address, 0, site);
}

template <class T>
T* hold_global(T* address) {
  return address;
}

// Combines in the order of a scan by shuffles, so that `combine` has to be associative.
template <class T, class Combine>
const T* scan_in_warp(T value, Combine combine, const emulator::Site& site) {
  const auto scan = [&](T* values) {
    for (int apart = 1; apart < kWarpThreads; apart *= 2) {
      for (int lane = kWarpThreads - 1; lane >= apart; --lane) {
        values[lane] = combine(values[lane - apart], values[lane]);
      }
    }
  };
  return exchange_in_warp(value, scan, site);
}

template <class T, class Combine>
T warp_inclusive_scan(T value, Combine combine, emulator::Site site = emulator::Site::current()) {
  return scan_in_warp(value, combine, site)[thread_index() % kWarpThreads];
}

inline uint32_t warp_inclusive_sum(uint32_t value,
                                   emulator::Site site = emulator::Site::current()) {
  return warp_inclusive_scan(value, std::plus{}, site);
}

inline uint32_t warp_sum(uint32_t value, emulator::Site site = emulator::Site::current()) {
  return scan_in_warp(value, std::plus{}, site)[kWarpThreads - 1];
}

inline uint32_t warp_max(uint32_t value, emulator::Site site = emulator::Site::current()) {
  return scan_in_warp(value, max_of<uint32_t>, site)[kWarpThreads - 1];
}

inline uint32_t ballot(bool vote, emulator::Site site = emulator::Site::current()) {
  const auto join = [](uint32_t* bits) {
    bits[0] = std::accumulate(bits, bits + kWarpThreads, 0U);
  };
  return *exchange_in_warp(uint32_t{vote} << thread_index() % kWarpThreads, join, site);
}

inline int count_bits(uint32_t word) { return std::popcount(word); }
inline int lowest_bit(uint32_t word) { return word != 0 ? std::countr_zero(word) : -1; }
inline int highest_bit(uint32_t word) { return 31 - std::countl_zero(word); }

inline uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xFF) * (b >> shift & 0xFF);
  return sum;
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int byte = 0; byte < 4; ++byte) {
    picked |= static_cast<uint32_t>(bytes >> 8 * (picks >> 4 * byte & 7) & 0xFF) << 8 * byte;
  }
  return picked;
}

// Threads only change places where they meet, so every update is atomic.
inline void atomic_or(uint32_t* target, uint32_t bits) { *target |= bits; }
inline void atomic_max(uint32_t* target, uint32_t value) { *target = max_of(*target, value); }
inline void atomic_add(uint32_t* target, uint32_t value) { *target += value; }
inline void atomic_add(uint64_t* target, uint64_t value) { *target += value; }
inline void atomic_add(double* target, double value) { *target += value; }

inline bool arrives_last(uint32_t* counter, uint32_t blocks,
                         emulator::Site site = emulator::Site::current()) {
  static bool last = false;
  if (emulator::meet(emulator::Group::kBlock, site)) {
    last = blocks == 1 || ++*counter == blocks;
    if (last && blocks > 1) *counter = 0;
  }
  return last;
}

inline uint32_t stream_counters[1];

struct alignas(16) Vector {
  uint32_t words[4];
};

inline Vector load_vector(const void* address, emulator::Site site = emulator::Site::current()) {
  emulator::check_alignment(address, sizeof(Vector), site);
  return *static_cast<const Vector*>(address);
}

inline void store_vector(void* address, Vector vector,
                         emulator::Site site = emulator::Site::current()) {
  emulator::check_alignment(address, sizeof(Vector), site);
  *static_cast<Vector*>(address) = vector;
}

template <int kThreads = kBlockThreads, class T, class Combine>
T block_exclusive_scan(T value, T identity, Combine combine, T& total,
                       emulator::Site site = emulator::Site::current()) {
  static T values[kBlockThreads];
  static T before[kBlockThreads + 1];
  values[thread_index()] = value;
  if (emulator::meet(emulator::Group::kBlock, site)) {
    // Combines as a tree, so that `combine` has to be associative.
    for (int apart = 1; apart < kThreads; apart *= 2) {
      for (int i = kThreads - 1; i >= apart; --i) values[i] = combine(values[i - apart], values[i]);
    }
    before[0] = identity;
    for (int i = 1; i < kThreads; ++i) before[i] = combine(identity, values[i - 1]);
    before[kBlockThreads] = values[kThreads - 1];  // CUB leaves the initial value out of the total.
  }
  total = before[kBlockThreads];
  return before[thread_index()];
}

template <class T, class Combine>
T block_reduce(T value, Combine combine, emulator::Site site = emulator::Site::current()) {
  static T values[kBlockThreads];
  static T total;
  values[thread_index()] = value;
  if (emulator::meet(emulator::Group::kBlock, site)) {
    total = values[0];
    for (int i = 1; i < kBlockThreads; ++i) total = combine(total, values[i]);
  }
  if (thread_index() == 0) return total;
  emulator::poison(&value, sizeof(T));
  return value;
}

template <class T>
T* scratch(Context& context, int64_t count) {
  static_assert(std::is_trivially_copyable_v<T>, "Nothing constructs or destroys scratch.");
  return static_cast<T*>(emulator::allocate(context, count * static_cast<int64_t>(sizeof(T))));
}

// Now few and now many, so that small inputs meet tiles of every size.
inline int64_t on_all_multiprocessors(int /*each*/) { return 1 << 2 * emulator::random_below(3); }

inline int stream_counter(Context& /*context*/) { return 0; }

// Initialised as the library loads, so a kernel is known even if nothing launches it.
template <class Kernel>
inline bool& was_launched = emulator::list_kernel(typeid(Kernel));

template <class Kernel>
void launch_now(Context& /*context*/, int64_t blocks, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel>, "A launch copies its kernel's bytes.");
  static_assert(Kernel::kThreads == kBlockThreads, "The emulator has one size of block.");
  using Shared = typename Kernel::Shared;
  was_launched<Kernel> = true;
  emulator::launch({blocks, sizeof(Kernel), sizeof(Shared), alignof(Shared)},
                   [&](void* shared) { kernel(*static_cast<Shared*>(shared)); });
}

template <class Kernel>
void load_kernel() {}

inline void fill_now(Context& /*context*/, void* device, uint8_t byte, int64_t bytes) {
  emulator::run(emulator::Work::kLaunch,
                [&] { std::fill_n(static_cast<uint8_t*>(device), bytes, byte); });
}

inline void copy_to_device(Context& /*context*/, void* device, const void* host, int64_t bytes) {
  emulator::copy(emulator::Work::kUpload, device, host, bytes);
}

inline void wait_for_stream(Context& /*context*/) {
  emulator::run(emulator::Work::kWait, [] {});
}

inline void copy_to_host(Context& /*context*/, void* host, const void* device, int64_t bytes) {
  emulator::copy(emulator::Work::kDownload, host, device, bytes);
}

inline constexpr int kMailboxBytes = 4096;

// Scratch, so that a host that reads it without waiting gets a segmentation fault.
inline void* open_mailbox(Context& context) { return emulator::allocate(context, kMailboxBytes); }

inline void close_mailbox(void* host, const void* mailbox, int64_t bytes) {
  emulator::copy(emulator::Work::kDownload, host, mailbox, bytes);
}

}  // namespace rle::cuda
