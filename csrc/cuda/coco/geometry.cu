// Areas, boxes, IoU and non-maximum suppression.
#include "cuda/coco/kernels.h"
#include "cuda/launch.h"

namespace rle::cuda {
namespace {

constexpr int kTileWarps = kBlockThreads / kWarpThreads;

// The index of this thread's warp among the warps of all tiles.
RLE_DEVICE int64_t global_warp_index(int64_t tile) {
  return tile * kTileWarps + thread_index() / kWarpThreads;
}

// The area of the intersection. Each lane takes a 32nd of the mask that has more runs, so all lanes
// must call this together.
RLE_DEVICE int64_t overlap_by_warp(const coco::MaskRuns& a, const coco::MaskRuns& b) {
  const coco::MaskRuns longer = a.count > b.count ? a : b;
  const coco::MaskRuns shorter = a.count > b.count ? b : a;
  const int lane = lane_index();
  const coco::MaskRuns share =
      longer.slice(longer.count * lane / kWarpThreads, longer.count * (lane + 1) / kWarpThreads);
  if (shorter.count == 0) return 0;

  // The lanes load 32 ends of the shorter mask at once, which spares each lane the first steps of a
  // search.
  const auto first_of = [&](int part) { return shorter.count * part / kWarpThreads; };
  const uint32_t pivot = shorter.end(first_of(lane));
  const uint32_t begin = share.count > 0 ? share.begin(0) : 0;
  int part = 0;
  RLE_UNROLL
  for (int step = kWarpThreads / 2; step > 0; step /= 2)
    part += shuffle(pivot, part + step) <= begin ? step : 0;
  const coco::MaskRuns near = shorter.slice(first_of(part), first_of(part + 1));
  const int64_t first = first_of(part + 1) - near.from(begin).count;
  return warp_sum(coco::OverlapWalk(share, shorter.slice(first, shorter.count)).finish());
}

// A block for each mask.
struct MeasureKernel {
  using Shared = NoShared;
  coco::MaskList masks;
  coco::Heights heights;
  coco::Extent* extents;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t mask) const {
    const coco::Extent extent =
        block_reduce(coco::extent_of(masks[mask], heights[mask], thread_index(), kBlockThreads),
                     coco::JoinExtents{});
    if (thread_index() == 0) extents[mask] = extent.finished();
  }
};

// A block for each mask.
struct AreaKernel {
  using Shared = NoShared;
  coco::MaskList masks;
  int64_t* areas;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t mask) const {
    const int64_t area =
        block_reduce(coco::area_of(masks[mask], thread_index(), kBlockThreads), Sum{});
    if (thread_index() == 0) areas[mask] = area;
  }
};

// A warp for each pair.
struct IouKernel {
  using Shared = NoShared;
  coco::Comparison task;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int64_t pair = global_warp_index(tile);
    if (pair >= task.results) return;
    const int64_t row = task.row_of(pair);
    const int64_t column = task.column_of(pair, row);
    const bool meets = task.a.extents[row].meets(task.b.extents[column]);
    const int64_t overlap = meets ? overlap_by_warp(task.a.runs[row], task.b.runs[column]) : 0;
    if (lane_index() == 0) task.store(pair, row, column, overlap);
  }
};

// A bit matrix with a row for each rank, which marks the later ranks that it would suppress.
struct SuppressionMatrix {
  uint32_t* words;
  int64_t row_words;
};

// A warp takes a word of the matrix, or only one of its bytes. Each lane tests one pair by its
// boxes and areas, and then the whole warp computes the exact IoU of each pair that is left.
struct FillMatrixKernel {
  using Shared = NoShared;
  coco::RankedMasks ranked;
  double threshold;
  SuppressionMatrix matrix;
  bool by_bytes;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int64_t task = global_warp_index(tile);
    const int64_t word = by_bytes ? task / 4 : task;
    const auto shift = static_cast<int>(task % 4 * 8);
    const int64_t rank = word / matrix.row_words;
    if (rank >= ranked.count()) return;
    const int64_t first = word % matrix.row_words * kWarpThreads;
    const int64_t lane_rank = first + lane_index();
    const coco::Extent& extent = ranked.extent(rank);
    uint32_t bits = ballot(lane_rank > rank && lane_rank < ranked.count() &&
                           ranked.may_suppress(rank, lane_rank, threshold));
    if (by_bytes) bits &= 0xFFU << shift;
    for (uint32_t left = bits; left != 0; left &= left - 1) {
      const int64_t other = first + lowest_bit(left);
      const int64_t overlap = overlap_by_warp(ranked.runs(rank), ranked.runs(other));
      if (ranked.ratio(overlap, extent, ranked.extent(other)) <= threshold) {
        bits &= ~(1U << lowest_bit(left));
      }
    }
    if (lane_index() != 0) return;
    if (by_bytes) {
      reinterpret_cast<uint8_t*>(matrix.words)[task] = static_cast<uint8_t>(bits >> shift);
    } else {
      matrix.words[word] = bits;
    }
  }
};

// The greedy pass, in one block. It decides which of the next 32 ranks are kept, and then ORs their
// rows into the bitmask of suppressed ranks.
struct SuppressKernel {
  using Shared = NoShared;
  SuppressionMatrix matrix;
  int64_t count;
  uint32_t* suppressed;
  uint8_t* kept;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t /*tile*/) const {
    for (int64_t word = 0; word < matrix.row_words; ++word) {
      const int64_t first = word * kWarpThreads;
      const auto ranks = static_cast<int>(min_of<int64_t>(kWarpThreads, count - first));
      const uint32_t* rows = matrix.words + first * matrix.row_words;
      uint32_t survivors = (word > 0 ? ~suppressed[word] : ~0U) & ~0U >> (kWarpThreads - ranks);
      const uint32_t lane_row =
          lane_index() < ranks ? rows[lane_index() * matrix.row_words + word] : 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const uint32_t row = shuffle(lane_row, rank);
        if ((survivors >> rank & 1) != 0) survivors &= ~row;
      }
      if (thread_index() < ranks) kept[first + thread_index()] = survivors >> thread_index() & 1;
      for (int64_t later = word + 1 + thread_index(); later < matrix.row_words;
           later += kBlockThreads) {
        uint32_t bits = word > 0 ? suppressed[later] : 0;
        for (uint32_t left = survivors; left != 0; left &= left - 1) {
          bits |= rows[lowest_bit(left) * matrix.row_words + later];
        }
        suppressed[later] = bits;
      }
      sync_block();
    }
  }
};

}  // namespace

void CudaCocoKernels::count_pixels(Context& context, const coco::MaskList& masks,
                                   int64_t* areas) const {
  for_each_tile(context, masks.count, AreaKernel{masks, areas});
}

void CudaCocoKernels::measure(Context& context, const coco::MaskList& masks,
                              const coco::Heights& heights, coco::Extent* extents) const {
  for_each_tile(context, masks.count, MeasureKernel{masks, heights, extents});
}

void CudaCocoKernels::compare(Context& context, const coco::Comparison& task) const {
  for_each_tile(context, ceil_div(task.results, kTileWarps), IouKernel{task});
}

void CudaCocoKernels::suppress(Context& context, const coco::RankedMasks& ranked, double threshold,
                               uint8_t* kept) const {
  if (ranked.count() == 0) return;
  const int64_t row_words = ceil_div(ranked.count(), kWarpThreads);
  const int64_t words = ranked.count() * row_words;
  const SuppressionMatrix matrix{scratch<uint32_t>(context, words), row_words};
  auto* suppressed = scratch<uint32_t>(context, row_words);
  // Exact IoUs take long, so more warps share them while the device has room.
  const bool by_bytes = words <= 2048;
  for_each_tile(context, ceil_div(by_bytes ? 4 * words : words, kTileWarps),
                FillMatrixKernel{ranked, threshold, matrix, by_bytes});
  for_each_tile(context, 1, SuppressKernel{matrix, ranked.count(), suppressed, kept});
}

}  // namespace rle::cuda
