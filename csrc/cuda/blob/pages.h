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
    const int size = min_of(tile.size - start, kPageSize<T>);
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
          ? static_cast<int>(min_of<int64_t>(page.left - kReadMargin<T>, page.size - 1))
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

  // Each lane stores the vectors that it has read.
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

RLE_DEVICE_TABLE blob::PageKeys kDeviceKeys = blob::kPageKeys;

// The terms of the two words that begin `bytes` into a page, or only of the first.
RLE_DEVICE uint64_t vector_terms(const Vector& vector, int bytes, bool both = true) {
  const Vector keys = load_vector(kDeviceKeys.keys + static_cast<uint32_t>(bytes) / 8);
  const auto term = [&](int word) {
    return blob::word_term(get_lane<uint64_t>(vector, word), get_lane<uint64_t>(keys, word));
  };
  return term(0) + (both ? term(1) : 0);
}

// Needs the whole warp. See Note [Checksum] in core/blob/checksum.h.
template <class T, class Memory>
RLE_DEVICE uint64_t checksum_page(const Tensors& tensors, const Memory& elements,
                                  const WarpTile& page) {
  constexpr int kWidth = sizeof(T);
  uint64_t sum = 0;
  read_page<T>(tensors, elements, page, [&](int first, const Vector& vector) {
    sum += vector_terms(vector, first * kWidth, first * kWidth + 8 < page.size * kWidth);
  });
  return blob::page_term(warp_reduce(sum, Sum{}), page.begin / kPageSize<T>);
}

// The bytes of a blob that a block has written, with no gap.
struct Written {
  blob::PageSums sums;
  const char* begin;
  const char* end;
};

// After its tasks, a block adds the whole pages that it has written to their blob's checksum.
// Kernel::written(first task, last task) gives the bytes that the block wrote.
template <class Kernel>
struct ThenSumPages : WarpTasks<Kernel> {
  bool has_done_flags;  // See PageSums.

  RLE_DEVICE void operator()(typename WarpTasks<Kernel>::Shared& shared) const {
    WarpTasks<Kernel>::operator()(shared);
    if (!has_done_flags) return;
    const int first = static_cast<int>(block_index()) * kBlockWarps;
    const auto [sums, begin, end] =
        this->kernel.written(first, min_of(first + kBlockWarps, this->tasks) - 1);
    sync_block();
    if (begin == end || !is_vector_aligned(sums.blob)) return;
    uint64_t total = 0;
    RLE_NO_UNROLL
    for (int64_t page = ceil_div(begin - sums.blob, blob::kPageBytes) + warp_index();
         (page + 1) * blob::kPageBytes <= end - sums.blob; page += kBlockWarps) {
      total += blob::page_term(sum_page(hold_global(sums.blob + page * blob::kPageBytes)), page);
      if (lane_index() == 0) sums.done[page] = 1;
    }
    if (lane_index() == 0 && total != 0) atomic_add(sums.total, total);
  }

 private:
  RLE_DEVICE static uint64_t sum_page(const char* page) {
    constexpr int kLoads = 4;
    constexpr int kLoadBytes = kWarpThreads * sizeof(Vector);
    uint64_t sum = 0;
    RLE_NO_UNROLL
    for (int first = lane_index() * kLanes<char>; first < blob::kPageBytes;
         first += kLoads * kLoadBytes) {
      RLE_UNROLL
      for (int bytes = first; bytes < first + kLoads * kLoadBytes; bytes += kLoadBytes)
        sum += vector_terms(load_vector(page + bytes), bytes);
    }
    return warp_reduce(sum, Sum{});
  }
};

// Makes tiles of whole pages. The tiles are small where large ones would not fill the device.
template <class T>
WarpTiling page_tiling(Context& context, const Items& items, int most_pages) {
  const int64_t pages =
      items.elements / kPageSize<T> / on_all_multiprocessors(tuning::kTilesPerMultiprocessor);
  return warp_tiling(context, items,
                     static_cast<int>(clamped<int64_t>(pages, 1, most_pages)) * kPageSize<T>);
}

// A launch to make later. Whatever could fail for lack of memory is done now.
template <class Work>
blob::Job job_of(Context& context, const Work& work) {
  if (work.blocks() == 0) return [] {};
  load_kernel<Work>();
  return [&context, work] { launch(context, work.blocks(), work); };
}

template <class Kernel>
blob::Job warp_job(Context& context, int64_t count, const Kernel& kernel) {
  return job_of(context, warp_tasks(count, kernel));
}

// Stages a batch for a kernel that takes any strides.
inline Tensors strided_on_device(Context& context, const blob::Batch& batch) {
  return tensors_on_device(context, batch.items(), batch.operand(), batch.width(), false);
}

// A tiling in which each blob is an item of size_of(blob) elements, entries or chunks.
template <class Blob, class SizeOf>
WarpTiling tiling_of(Context& context, std::span<const Blob> blobs, int tile_size,
                     const SizeOf& size_of) {
  std::vector<int64_t> starts{0};
  for (const Blob& source : blobs) starts.push_back(starts.back() + size_of(source));
  const bool listed = blobs.size() > 1 && starts.back() > 0;
  return warp_tiling(context,
                     listed ? Items{std::ssize(blobs), starts.back(), 0, starts.data()}
                            : Items::uniform(1, starts.back()),
                     tile_size);
}

}  // namespace rle::cuda
