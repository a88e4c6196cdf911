// Top-k by magnitude. Each segment's cutoff, its k-th greatest magnitude, is found by narrowing a
// range. Count, scan and compact then list the positions.
//
// A sample gives a range that very likely holds the cutoff, so that one pass over the input will
// do. That pass accepts the elements above the range, and copies the elements within it to a
// shortlist for each tile. Later passes read only the shortlists. If the guess was wrong, they read
// the input instead, so the result is always exact. The host cannot know whether the guess was
// right without waiting, so it launches as many passes as the worst case needs. A pass that is not
// needed returns at once.
#include <algorithm>
#include <bit>
#include <vector>

#include "cuda/topk/cutoff.h"
#include "cuda/topk/guess.h"
#include "cuda/topk/kernels.h"
#include "cuda/topk/positions.h"

namespace rle::cuda {
namespace topk {
namespace {

// Each block clears a histogram and adds it to the segment's, so chunks are large where a segment
// still fills the device with them.
int chunk_bits_for(int64_t mean_size) {
  const int64_t tiles = mean_size / kTileSize / on_all_multiprocessors(16);
  return std::bit_width(static_cast<uint64_t>(clamped<int64_t>(tiles, kChunkWarps, 32))) - 1;
}

template <class T>
void select_all(Context& context, const TopkTask& task) {
  const int64_t end = task.segments.back().begin + task.segments.back().size;
  const int64_t segments = std::ssize(task.segments);
  Workspace<T> workspace{static_cast<const T*>(task.elements),
                         task.magnitude,
                         nullptr,
                         static_cast<int>(segments),
                         chunk_bits_for(end / segments),
                         scratch<T>(context, end / kShortlistOneIn),
                         scratch<uint16_t>(context, end / kShortlistOneIn),
                         nullptr,
                         nullptr};
  std::vector<Search> searches;
  searches.reserve(segments);
  int64_t chunks = 0;
  for (const Segment& segment : task.segments) {
    const int64_t segment_chunks =
        ceil_div(workspace.skipped(segment) + segment.size, kTileSize << workspace.chunk_bits);
    searches.push_back({segment, chunks, static_cast<uint32_t>(segment_chunks)});
    chunks += segment_chunks;
  }
  const auto is_shared = [](const Search& search) { return search.chunks > 1; };
  auto* histogram =
      scratch<uint64_t>(context, std::ranges::count_if(searches, is_shared) * kCounts);
  for (Search& search : searches) {
    if (is_shared(search)) search.histogram = std::exchange(histogram, histogram + kCounts);
  }
  const int64_t tiles = chunks << workspace.chunk_bits;
  workspace.searches =
      segments > 1 ? upload(context, searches.data(), segments) : scratch<Search>(context, 1);
  workspace.accepted_words = scratch<uint32_t>(context, end / kWordBits + 2 * tiles);
  workspace.tile_counts = scratch<TileCounts>(context, tiles);
  auto* counts = scratch<Counts>(context, tiles);
  auto* running = scratch<Counts>(context, tiles);
  // The tasks are made here, so that too many tiles are refused before the first launch.
  const auto count_selected = warp_tasks(tiles, CountSelectedKernel<T>{workspace, counts});

  for_each_tile(context, segments, GuessKernel<T>{workspace, searches[0]});
  for_each_tile(context, chunks, NarrowKernel<T, true>{workspace});
  for (int bits = std::bit_width(task.magnitude.ceiling); bits > 0; bits -= kBinBits)
    for_each_tile(context, chunks, NarrowKernel<T, false>{workspace});
  launch_and_scan(context, count_selected,
                  Scan{tiles, ItemAt<Counts>{counts}, Sum{}, StoreAt<Counts>{running}, Counts{}});
  for_each_warp(context, tiles, ListSelectedKernel<T>{workspace, running, task.positions});
}

}  // namespace
}  // namespace topk

void CudaTopkKernels::select(Context& context, const TopkTask& task) const {
  with_topk_width(task, [&]<class T>() { topk::select_all<T>(context, task); });
}

}  // namespace rle::cuda
