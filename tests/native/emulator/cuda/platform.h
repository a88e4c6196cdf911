// The host twin of csrc/cuda/platform.h, which documents each name. With this folder first on the
// include path, the CUDA sources compile unchanged into a back end for CPU tensors.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "block.h"
#include "core/backend.h"
#include "core/context.h"
#include "core/errors.h"
#include "device.h"

#define RLE_DEVICE inline
#define RLE_UNROLL
#define RLE_NO_UNROLL

namespace rle::cuda {

inline constexpr DeviceKind kDeviceKind = DeviceKind::kCpu;
using emulator::kBlockThreads;
using emulator::kMaxGridBlocks;
using emulator::kWarpThreads;

inline int thread_index() { return emulator::running.thread; }
inline int64_t block_index() { return emulator::running.block; }
inline int64_t grid_blocks() { return emulator::running.blocks; }

inline void sync_block(emulator::Site site = emulator::Site::current()) {
  emulator::meet(emulator::Group::kBlock, site);
}

inline uint32_t ballot(bool vote, emulator::Site site = emulator::Site::current()) {
  static uint32_t votes[kWarpThreads];
  static uint32_t result;
  const int lane = thread_index() % kWarpThreads;
  votes[lane] = uint32_t{vote} << lane;
  if (emulator::meet(emulator::Group::kWarp, site)) {
    result = 0;
    for (const uint32_t bit : votes) result |= bit;
  }
  return result;
}

template <class T>
T shuffle(T value, int source_lane, emulator::Site site = emulator::Site::current()) {
  static_assert(std::is_integral_v<T> && sizeof(T) >= 4);
  static T offered[kWarpThreads];
  static T taken[kWarpThreads];
  offered[thread_index() % kWarpThreads] = value;
  if (emulator::meet(emulator::Group::kWarp, site)) std::copy_n(offered, kWarpThreads, taken);
  return taken[source_lane & (kWarpThreads - 1)];
}

inline int count_bits(uint32_t word) { return std::popcount(word); }
inline int lowest_bit(uint32_t word) { return word != 0 ? std::countr_zero(word) : -1; }
inline int highest_bit(uint32_t word) { return 31 - std::countl_zero(word); }

// Threads only change places where they meet, so every update is atomic.
inline void atomic_or(uint32_t* target, uint32_t bits) { *target |= bits; }
inline void atomic_add(uint32_t* target, uint32_t value) { *target += value; }
inline void atomic_add(double* target, double value) { *target += value; }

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

template <class T, class Combine>
T block_exclusive_scan(T value, T identity, Combine combine, T& total,
                       emulator::Site site = emulator::Site::current()) {
  static T values[kBlockThreads];
  static T before[kBlockThreads + 1];
  values[thread_index()] = value;
  if (emulator::meet(emulator::Group::kBlock, site)) {
    before[0] = identity;
    for (int i = 0; i < kBlockThreads; ++i) before[i + 1] = combine(before[i], values[i]);
    // CUB leaves the initial value out of the total.
    before[kBlockThreads] = values[0];
    for (int i = 1; i < kBlockThreads; ++i) {
      before[kBlockThreads] = combine(before[kBlockThreads], values[i]);
    }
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
  return static_cast<T*>(emulator::allocate(context, count * static_cast<int64_t>(sizeof(T))));
}

template <class Kernel>
void launch(Context& /*context*/, int64_t blocks, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel>, "A launch copies its kernel's bytes.");
  using Shared = typename Kernel::Shared;
  emulator::launch({blocks, sizeof(Kernel), sizeof(Shared), alignof(Shared)},
                   [&](void* shared) { kernel(*static_cast<Shared*>(shared)); });
}

// Groups its items at random, as a parallel scan may, so that `combine` has to be associative.
template <class T, class Source, class Combine>
void inclusive_scan(Context& /*context*/, int64_t count, Source source, Combine combine, T* out) {
  static_assert(std::is_same_v<decltype(source(0)), T>, "CUB accumulates in the source's type.");
  if (count < 1 || count > INT32_MAX) emulator::fail(concat("a scan of ", count, " items"));
  emulator::run(emulator::Work::kLaunch, [&] {
    emulator::poison(out, count * static_cast<int64_t>(sizeof(T)));
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
      end = std::min<int64_t>(begin + 1 + emulator::random_below(4), count);
      T group = source(begin);
      for (int64_t item = begin; item < end; ++item) {
        if (item > begin) group = combine(group, source(item));
        out[item] = begin > 0 ? combine(out[begin - 1], group) : group;
      }
    }
  });
}

inline void fill_bytes(Context& /*context*/, void* device, uint8_t byte, int64_t bytes) {
  emulator::run(emulator::Work::kLaunch,
                [&] { std::fill_n(static_cast<uint8_t*>(device), bytes, byte); });
}

inline void copy_to_device(Context& /*context*/, void* device, const void* host, int64_t bytes) {
  emulator::copy(emulator::Work::kUpload, device, host, bytes);
}

inline void wait_and_copy_to_host(Context& /*context*/, void* host, const void* device,
                                  int64_t bytes) {
  emulator::copy(emulator::Work::kWait, host, device, bytes);
}

}  // namespace rle::cuda
