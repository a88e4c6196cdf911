// What the kernels of blobs share.
#pragma once

#include "core/blob/checksum.h"
#include "core/blob/kernels.h"
#include "cuda/scan.h"
#include "cuda/staging.h"

namespace rle::cuda {

// For a checksum, a block takes a page and each thread two words. See Note [Checksum].
static_assert(kBlockThreads * sizeof(Vector) == blob::kPageBytes);

template <class T>
inline constexpr int kPageElements = kBlockThreads * kLanes<T>;

// The whole block calls this for the page that begins `start` elements into the tile, each thread
// with its own vector of it. Only thread 0 gets the result.
template <class T>
RLE_DEVICE uint64_t page_term_of(const Tile& tile, int start, const Vector& vector) {
  const int bytes_left = (tile.size - start) * static_cast<int>(sizeof(T));
  uint64_t sum = 0;
  RLE_UNROLL
  for (int lane = 0; lane < 2; ++lane) {
    const int word = 2 * thread_index() + lane;
    if (word * 8 < bytes_left) {
      sum += blob::word_term(get_lane<uint64_t>(vector, lane), blob::scramble(word));
    }
  }
  return blob::page_term(block_reduce(sum, Sum{}), (tile.begin + start) / kPageElements<T>);
}

// The sums of items 0 to i, for each i. There is at least one item.
template <class T>
const T* running_sums(Context& context, const T* items, int64_t count) {
  T* running = scratch<T>(context, count);
  inclusive_scan(context, count, ItemAt<T>{items}, Sum{}, running);
  return running;
}

inline Tiling tiling_of(Context& context, const blob::Elements& elements) {
  return tiling_on_device(context, elements.items(), kTileSize);
}

}  // namespace rle::cuda
