// Launches kernels with a block, a thread or a warp for each task.
#pragma once

#include <type_traits>

#include "core/integers.h"
#include "cuda/queue.h"
#include "cuda/tuning.h"

namespace rle::cuda {

struct NoShared {};

// Without a minimum of resident threads, ptxas spills registers to fit more of them.
template <class Kernel>
struct WholeBlocks {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentThreads = [] {
    if constexpr (requires { Kernel::kResidentThreads; }) {
      return Kernel::kResidentThreads;
    } else {
      return 2 * kBlockThreads;
    }
  }();
};

template <class Kernel>
struct TileLoop : WholeBlocks<Kernel> {
  using Shared = typename Kernel::Shared;
  Kernel kernel;
  int64_t tiles;

  RLE_DEVICE void operator()(Shared& shared) const {
    for (int64_t tile = block_index(); tile < tiles; tile += grid_blocks()) {
      kernel(shared, tile);
      sync_block();  // The next tile reuses shared memory.
    }
  }
};

// Runs kernel(shared, tile) with a whole block for each tile.
template <class Kernel>
void for_each_tile(Context& context, int64_t tiles, const Kernel& kernel) {
  if (tiles > 0)
    launch(context, min_of(tiles, kMaxLoopBlocks), TileLoop<Kernel>{{}, kernel, tiles});
}

template <class Kernel>
struct IndexLoop : WholeBlocks<Kernel> {
  using Shared = NoShared;
  Kernel kernel;
  int64_t count;

  RLE_DEVICE void operator()(Shared& /*shared*/) const {
    const int64_t first = block_index() * kBlockThreads + thread_index();
    for (int64_t index = first; index < count; index += grid_blocks() * kBlockThreads) {
      kernel(index);
    }
  }

  int64_t blocks() const { return min_of(ceil_div(count, kBlockThreads), kMaxLoopBlocks); }
};

// Runs kernel(index) with one thread for each index.
template <class Kernel>
void for_each_index(Context& context, int64_t count, const Kernel& kernel) {
  const IndexLoop<Kernel> loop{{}, kernel, count};
  if (count > 0) launch(context, loop.blocks(), loop);
}

inline constexpr int kBlockWarps = tuning::kThreads / kWarpThreads;

RLE_DEVICE int lane_index() { return thread_index() & (kWarpThreads - 1); }
RLE_DEVICE int warp_index() {
  return static_cast<int>(static_cast<uint32_t>(thread_index()) / kWarpThreads);
}

// Warps that work alone need no block barrier, and one with little to do leaves at once.
template <class Kernel>
struct WarpTasks {
  static constexpr int kThreads = tuning::kThreads;
  static constexpr int kResidentThreads = Kernel::kResidentThreads;

  struct Shared {
    typename Kernel::Shared of_warp[kBlockWarps];
  };
  Kernel kernel;
  int tasks;

  RLE_DEVICE void operator()(Shared& shared) const {
    const int task = first_task();
    if (task < tasks) kernel(warp_shared(shared), task);
  }

  int64_t blocks() const { return ceil_div(tasks, kBlockWarps); }

 private:
  // The shuffle tells the compiler that all lanes take the same branches.
  RLE_DEVICE static int first_task() {
    return shuffle(static_cast<int>(block_index()) * kBlockWarps + warp_index(), 0);
  }

  RLE_DEVICE static typename Kernel::Shared& warp_shared(Shared& shared) {
    if constexpr (std::is_empty_v<typename Kernel::Shared>) {
      return shared.of_warp[0];
    } else {
      return *hold_shared(shared.of_warp + warp_index());
    }
  }
};

template <class Kernel>
WarpTasks<Kernel> warp_tasks(int64_t tasks, const Kernel& kernel) {
  if (tasks >= 1 << 30) refuse("a CUDA call takes under 2^30 tiles or items, but got ", tasks);
  return {kernel, static_cast<int>(tasks)};
}

// Runs kernel(shared, task) with one warp for each task.
template <class Kernel>
void for_each_warp(Context& context, int64_t count, const Kernel& kernel) {
  const WarpTasks<Kernel> tasks = warp_tasks(count, kernel);
  if (count > 0) launch(context, tasks.blocks(), tasks);
}

// Note [Last block]
// A short step that needs the results of all blocks, such as a scan of their counts, costs less at
// the end of their kernel than as a launch of its own. Each block counts itself when it is done,
// and the block that comes last takes the step. No block waits for another. The counter is back at
// 0 by then, so each stream keeps one counter that never needs clearing.
class BlockCounter {
 public:
  BlockCounter() = default;

  BlockCounter(Context& context, int64_t blocks)
      : index_(blocks > 1 ? stream_counter(context) : 0) {
    if (index_ >= 0) return;
    scratch_counter_ = scratch<uint32_t>(context, 1);
    fill_bytes(context, scratch_counter_, 0, sizeof(uint32_t));
  }

  // Every thread of every block must call this.
  RLE_DEVICE bool is_last() const {
    return arrives_last(scratch_counter_ != nullptr ? scratch_counter_ : stream_counters + index_,
                        static_cast<uint32_t>(grid_blocks()));
  }

 private:
  int index_ = 0;
  uint32_t* scratch_counter_ = nullptr;
};

// last_at_most, with the whole warp probing 32 keys at a time. It never calls key(low).
template <class Key>
RLE_DEVICE int warp_last_at_most(int low, int high, int64_t target, const Key& key) {
  constexpr uint32_t kLaneBits = 5;
  if (high - low <= 1) return low;
  const int last = high - 1;
  auto shift =
      static_cast<int>(static_cast<uint32_t>(highest_bit(last - low)) / kLaneBits * kLaneBits);
  RLE_NO_UNROLL
  for (; shift >= 0; shift -= kLaneBits) {
    const bool inside = lane_index() < (last - low) >> shift;
    low += count_bits(ballot(inside && key(low + ((lane_index() + 1) << shift)) <= target))
           << shift;
  }
  return low;
}

// The lanes of a ballot that come before this one.
RLE_DEVICE uint32_t earlier_lanes(uint32_t lanes) { return lanes & ((1U << lane_index()) - 1); }

RLE_DEVICE int count_earlier_lanes(uint32_t lanes) { return count_bits(earlier_lanes(lanes)); }

// Every lane gets the result.
template <class T, class Combine>
RLE_DEVICE T warp_reduce(T value, Combine combine) {
  return shuffle(warp_inclusive_scan(value, combine), kWarpThreads - 1);
}

// Ways to combine, for scans and reductions.

struct Sum {
  template <class T>
  RLE_HOST_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct SaturatingSum {
  RLE_HOST_DEVICE int64_t operator()(int64_t a, int64_t b) const { return saturating_add(a, b); }
};

struct Least {
  template <class T>
  RLE_HOST_DEVICE T operator()(T a, T b) const {
    return min_of(a, b);
  }
};

}  // namespace rle::cuda
