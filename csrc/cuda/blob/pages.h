// The kernels of blobs work through a tile a page at a time. A page is the unit of the checksum,
// and is still in the cache when it is read a second time.
#pragma once

#include "core/blob/checksum.h"
#include "core/blob/kernels.h"
#include "cuda/tile_memory.h"

namespace rle::cuda {

inline constexpr int kBlobTileSize = 4096;

template <class T>
inline constexpr int kPageSize = blob::kPageBytes / sizeof(T);

// Calls visit(page, start) for each page, which begins `start` elements into the tile.
template <class T, class Visit>
RLE_DEVICE void for_each_page(const WarpTile& tile, const Visit& visit) {
  RLE_NO_UNROLL
  for (int start = 0; start < tile.size; start += kPageSize<T>) {
    const int64_t left = tile.left - start;
    const int size = lesser(tile.size - start, kPageSize<T>);
    visit(WarpTile{{tile.item, tile.begin + start, size, size == left}, tile.first + start, left},
          start);
  }
}

// Calls visit(first, vector) for each of this lane's vectors of a page. Lanes past the end are
// zero, and bools are 0 or 1.
template <class T, class Memory, class Visit>
RLE_DEVICE void read_page(const Tensors& tensors, const Memory& elements, const WarpTile& page,
                          const Visit& visit) {
  constexpr int kLoads = 4;
  constexpr int kStride = kWarpThreads * kLanes<T>;
  const auto take = [&](int first, Vector vector) {
    if (sizeof(T) == 1 && tensors.operand.bools) {
      RLE_UNROLL
      for (uint32_t& word : vector.words) word = as_bools(word);
    }
    visit(first, vector);
  };
  const int last_read =
      elements.reads_vectors()
          ? static_cast<int>(lesser<int64_t>(page.left - kReadMargin<T>, page.size - 1))
          : -1;
  int first = lane_index() * kLanes<T>;
  RLE_NO_UNROLL
  for (; first + (kLoads - 1) * kStride <= last_read; first += kLoads * kStride) {
    typename Memory::Read reads[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load)
      reads[load] = elements.start_read(first + load * kStride);
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      take(first + load * kStride, elements.finish_read(reads[load], first + load * kStride));
    }
  }
  RLE_NO_UNROLL
  for (; first < page.size; first += kStride) {
    Vector vector{};
    if (first <= last_read) {
      vector = elements.finish_read(elements.start_read(first), first);
    } else {
      RLE_NO_UNROLL
      for (int index = first; index < first + kLanes<T>; ++index) {
        vector = shift_in(vector, index < page.size ? elements[index] : T{});
      }
    }
    take(first, vector);
  }
}

// A page in shared memory.
template <class T>
struct StagedPage {
  alignas(Vector) T elements[kPageSize<T>];

  // Each lane gets its own vectors.
  RLE_DEVICE void read(const Tensors& tensors, const WarpTile& page) {
    read_page<T>(
        tensors, StridedTile<T>(tensors, page), page,
        [this](int first, const Vector& vector) { store_vector(elements + first, vector); });
  }

  // Needs the whole warp.
  RLE_DEVICE void write(const Tensors& tensors, const WarpTile& page) const {
    sync_warp();
    StridedTile<T>(tensors, page).write(elements, page.size);
    sync_warp();
  }
};

// Needs the whole warp. See Note [Checksum] in core/blob/checksum.h.
template <class T, class Memory>
RLE_DEVICE uint64_t checksum_page(const Tensors& tensors, const Memory& elements,
                                  const WarpTile& page) {
  constexpr int kWidth = sizeof(T);
  uint64_t sum = 0;
  read_page<T>(tensors, elements, page, [&](int first, const Vector& vector) {
    const int word = first * kWidth / 8;
    sum += blob::word_term(get_lane<uint64_t>(vector, 0), blob::scramble(word));
    if ((word + 1) * 8 >= page.size * kWidth) return;
    sum += blob::word_term(get_lane<uint64_t>(vector, 1), blob::scramble(word + 1));
  });
  return blob::page_term(warp_reduce(sum, Sum{}), page.begin / kPageSize<T>);
}

// A for_each_warp to run later. Whatever could fail for lack of memory is done now.
template <class Kernel>
blob::Job warp_job(Context& context, int64_t count, const Kernel& kernel) {
  if (count == 0) return [] {};
  const WarpTasks<Kernel> tasks = warp_tasks(count, kernel);
  load_kernel<WarpTasks<Kernel>>();
  return [&context, tasks] { launch(context, tasks.blocks(), tasks); };
}

// For a kernel that takes any strides.
inline Tensors strided_on_device(Context& context, const blob::Batch& batch) {
  return tensors_on_device(context, batch.items(), batch.operand(), batch.width(), false);
}

// A tiling in which each blob is an item of size_of(blob) elements, entries or chunks.
template <class Blob, class SizeOf>
WarpTiling tiling_of(Context& context, std::span<const Blob> blobs, int tile_size,
                     const SizeOf& size_of) {
  std::vector<int64_t> starts{0};
  for (const Blob& own : blobs) starts.push_back(starts.back() + size_of(own));
  const bool listed = blobs.size() > 1 && starts.back() > 0;
  return warp_tiling(context,
                     listed ? Items{std::ssize(blobs), starts.back(), 0, starts.data()}
                            : Items::uniform(1, starts.back()),
                     tile_size);
}

}  // namespace rle::cuda
