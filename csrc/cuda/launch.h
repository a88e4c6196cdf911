// The two shapes that kernels take, and the small host steps around them.
#pragma once

#include "core/integers.h"
#include "cuda/platform.h"

namespace rle::cuda {

struct NoShared {};

template <class Kernel>
struct TileLoop {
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
  if (tiles > 0) launch(context, lesser(tiles, kMaxGridBlocks), TileLoop<Kernel>{kernel, tiles});
}

template <class Kernel>
struct IndexLoop {
  using Shared = NoShared;
  Kernel kernel;
  int64_t count;

  RLE_DEVICE void operator()(Shared& /*shared*/) const {
    const int64_t first = block_index() * kBlockThreads + thread_index();
    for (int64_t index = first; index < count; index += grid_blocks() * kBlockThreads) {
      kernel(index);
    }
  }
};

// Runs kernel(index) with one thread for each index.
template <class Kernel>
void for_each_index(Context& context, int64_t count, const Kernel& kernel) {
  const int64_t blocks = lesser(ceil_div(count, kBlockThreads), kMaxGridBlocks);
  if (count > 0) launch(context, blocks, IndexLoop<Kernel>{kernel, count});
}

template <class T>
const T* upload(Context& context, const T* host, int64_t count) {
  T* device = scratch<T>(context, count);
  copy_to_device(context, device, host, count * static_cast<int64_t>(sizeof(T)));
  return device;
}

template <class T>
T wait_for(Context& context, const T* device) {
  T host;
  wait_and_copy_to_host(context, &host, device, sizeof(T));
  return host;
}

// The source of a scan over an array, whose items may be widened on the way.
template <class T, class Result = T>
struct ItemAt {
  const T* items;

  RLE_HOST_DEVICE Result operator()(int64_t index) const { return items[index]; }
};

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
    return lesser(a, b);
  }
};

struct Greatest {
  template <class T>
  RLE_HOST_DEVICE T operator()(T a, T b) const {
    return greater(a, b);
  }
};

}  // namespace rle::cuda
