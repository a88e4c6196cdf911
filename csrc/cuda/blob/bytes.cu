// Copies and checksums.
#include "cuda/blob/kernels.h"
#include "cuda/blob/pages.h"

namespace rle::cuda {
namespace {

template <class T>
constexpr int kBytesTileSize = 4 * kPageSize<T>;

// A warp moves a snippet to or from a copy of the host's buffer.
struct MoveSnippetKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  const blob::Snippet* snippets;
  char* buffer;
  bool stores;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const blob::Snippet snippet = snippets[index];
    for (int64_t byte = lane_index(); byte < snippet.size; byte += kWarpThreads) {
      char& own = snippet.data[byte * snippet.stride];
      char& buffered = buffer[snippet.host_offset + byte];
      (stores ? own : buffered) = stores ? buffered : own;
    }
  }
};

void move_snippets(Context& context, std::span<const blob::Snippet> snippets, char* buffer,
                   bool stores) {
  const int64_t count = std::ssize(snippets);
  for_each_warp(context, count,
                MoveSnippetKernel{upload(context, snippets.data(), count), buffer, stores});
}

template <class T>
struct CopyKernel {
  using Shared = StagedPage<T>;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  WarpTiling tiling;
  Tensors from;
  Tensors to;

  RLE_DEVICE void operator()(Shared& staged, int index) const {
    for_each_page<T>(tiling[index], [&](const WarpTile& page, int /*start*/) {
      staged.read(from, page);
      staged.write(to, page);
    });
  }
};

template <class T>
struct ChecksumKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  WarpTiling tiling;
  Tensors tensors;
  uint64_t* const* sums;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = tiling[index];
    uint64_t sum = 0;
    for_each_page<T>(tile, [&](const WarpTile& page, int /*start*/) {
      sum += checksum_page<T>(tensors, StridedTile<T>(tensors, page), page);
    });
    if (lane_index() == 0) atomic_add(hold_global(sums[tile.item]), sum);
  }
};

}  // namespace

void* CudaBlobKernels::zeroed_scratch(Context& context, int64_t bytes) const {
  char* memory = scratch<char>(context, bytes);
  fill_bytes(context, memory, 0, bytes);
  return memory;
}

void CudaBlobKernels::fetch(Context& context, std::span<const blob::Snippet> snippets,
                            std::span<char> host) const {
  const bool is_whole =
      snippets.size() == 1 && snippets[0].stride == 1 && snippets[0].size == std::ssize(host);
  char* buffer =
      is_whole ? snippets[0].data : static_cast<char*>(zeroed_scratch(context, std::ssize(host)));
  if (!is_whole) move_snippets(context, snippets, buffer, false);
  wait_and_copy_to_host(context, host.data(), buffer, std::ssize(host));
}

void CudaBlobKernels::store(Context& context, std::span<const blob::Snippet> snippets,
                            std::span<const char> host) const {
  move_snippets(context, snippets, upload(context, host.data(), std::ssize(host)), true);
}

blob::Job CudaBlobKernels::copy(Context& context, const blob::Batch& from,
                                const blob::Batch& to) const {
  if (from.items().elements == 0) return [] {};
  return with_width(from.width(), [&]<class T>() -> blob::Job {
    const CopyKernel<T> kernel{warp_tiling(context, from.items(), kBytesTileSize<T>),
                               strided_on_device(context, from), strided_on_device(context, to)};
    return warp_job(context, kernel.tiling.tiles, kernel);
  });
}

void CudaBlobKernels::checksum(Context& context, const blob::Batch& batch,
                               std::span<uint64_t* const> sums) const {
  if (batch.items().elements == 0) return;
  with_width(batch.width(), [&]<class T>() {
    const ChecksumKernel<T> kernel{warp_tiling(context, batch.items(), kBytesTileSize<T>),
                                   strided_on_device(context, batch),
                                   upload(context, sums.data(), std::ssize(sums))};
    for_each_warp(context, kernel.tiling.tiles, kernel);
  });
}

}  // namespace rle::cuda
