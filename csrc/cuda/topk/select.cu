// Top-k by magnitude. A radix select finds each segment's cutoff, its k-th greatest magnitude,
// starting with the most significant digit. Count, scan and compact then list the positions.
//
// Only the first two passes read the input. The second accepts the elements whose first digit is
// above the cutoff's, and copies those whose first digit equals it to a shortlist for each tile.
// Later passes read only the shortlists.
#include <algorithm>
#include <bit>
#include <vector>

#include "cuda/topk/cutoff.h"
#include "cuda/topk/kernels.h"
#include "cuda/topk/positions.h"

namespace rle::cuda {
namespace topk {
namespace {

// A single segment's state travels as a kernel's argument, which a CUDA graph can hold.
struct StartSelectKernel {
  RadixState initial;
  RadixState* state;

  RLE_DEVICE void operator()(int64_t /*index*/) const { *state = initial; }
};

RadixState* states_on_device(Context& context, const std::vector<RadixState>& initial) {
  if (initial.size() > 1) return upload(context, initial.data(), std::ssize(initial));
  auto* state = scratch<RadixState>(context, 1);
  for_each_index(context, 1, StartSelectKernel{initial[0], state});
  return state;
}

template <class T>
void select_all(Context& context, const TopkTask& task) {
  const auto spans_blocks = [](const Segment& segment) { return segment.size > kChunkSize; };
  const int64_t counters = std::ranges::count_if(task.segments, spans_blocks) * kBins;
  auto* histogram = scratch<double>(context, counters);
  if (counters > 0) fill_bytes(context, histogram, 0, counters * int64_t{sizeof(double)});

  std::vector<RadixState> initial;
  initial.reserve(task.segments.size());
  int64_t chunks = 0;
  for (const Segment& segment : task.segments) {
    initial.push_back({segment, chunks, spans_blocks(segment) ? histogram : nullptr, 0, segment.k});
    if (spans_blocks(segment)) histogram += kBins;
    chunks += ceil_div(segment.size, kChunkSize);
  }
  const int64_t tiles = chunks * kChunkTiles;
  const int64_t end = task.segments.back().begin + task.segments.back().size;
  const Workspace<T> workspace{static_cast<const T*>(task.elements),
                               task.magnitude,
                               states_on_device(context, initial),
                               static_cast<int>(initial.size()),
                               scratch<T>(context, end / kShortlistOneIn),
                               scratch<uint16_t>(context, end / kShortlistOneIn),
                               scratch<uint32_t>(context, end / kWordBits + tiles),
                               scratch<TileCounts>(context, tiles)};
  auto* counts = scratch<Counts>(context, tiles);
  auto* running = scratch<Counts>(context, tiles);
  // Made here, so that too many tiles are refused before the first launch.
  const auto count_selected = warp_tasks(tiles, CountSelectedKernel<T>{workspace, counts});

  Digit digit{static_cast<int>(std::bit_width(task.magnitude.mask)), 0};
  const auto run_pass = [&]<Pass kPass>() {
    digit = digit.next();
    for_each_tile(context, chunks, CountDigitsKernel<T, kPass>{workspace, digit});
    for_each_tile(context, counters > 0 ? workspace.segments : 0,
                  ChooseDigitKernel{workspace.states, digit});
  };
  run_pass.template operator()<Pass::kFirst>();
  run_pass.template operator()<Pass::kSecond>();
  if constexpr (8 * sizeof(T) > 2 * kDigitBits) {
    while (digit.shift > 0) run_pass.template operator()<Pass::kLater>();
  }

  launch(context, count_selected.blocks(), count_selected);
  inclusive_scan(context, tiles, ItemAt<Counts>{counts}, Sum{}, running);
  for_each_warp(context, tiles, ListSelectedKernel<T>{workspace, running, task.positions});
}

}  // namespace
}  // namespace topk

void CudaTopkKernels::select(Context& context, const TopkTask& task) const {
  with_topk_width(task, [&]<class T>() { topk::select_all<T>(context, task); });
}

}  // namespace rle::cuda
