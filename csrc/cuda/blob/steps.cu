// From steps to codes and masks and back. See Note [Narrow steps] in core/blob/steps.h.
#include "cuda/blob/kernels.h"
#include "cuda/blob/tiles.h"

namespace rle::cuda {
namespace {

constexpr int kStepTileSize = 8 * kBlockThreads;

int64_t step_tiles(const blob::Numbers& numbers) { return ceil_div(numbers.size, kStepTileSize); }

struct CountLongsKernel {
  using Shared = NoShared;
  blob::Numbers numbers;
  blob::LongCounts* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int64_t end = lesser((tile + 1) * kStepTileSize, numbers.size);
    blob::LongCounts longs{};
    for (int64_t index = tile * kStepTileSize + thread_index(); index < end;
         index += kBlockThreads) {
      longs = longs + blob::LongCounts::of(numbers.load(index));
    }
    longs = block_reduce(longs, Sum{});
    if (thread_index() == 0) counts[tile] = longs;
  }
};

// There is at least one number.
const blob::LongCounts* running_longs(Context& context, const blob::Numbers& numbers) {
  auto* counts = scratch<blob::LongCounts>(context, step_tiles(numbers));
  for_each_tile(context, step_tiles(numbers), CountLongsKernel{numbers, counts});
  return running_sums(context, counts, step_tiles(numbers));
}

// Calls convert(index, number, slot) for each number. The slot is its place among the long steps,
// or -1 if it is below the escape.
template <class Convert>
struct ConvertStepsKernel {
  using Shared = NoShared;
  blob::Numbers numbers;
  int code_width;
  const blob::LongCounts* running;
  Convert convert;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    int64_t longs = tile > 0 ? running[tile - 1].at(code_width) : 0;
    const bool has_longs = running[tile].at(code_width) > longs;
    const int64_t end = lesser((tile + 1) * kStepTileSize, numbers.size);
    for (int64_t start = tile * kStepTileSize; start < end; start += kBlockThreads) {
      const int64_t index = start + thread_index();
      const uint64_t number = index < end ? numbers.load(index) : 0;
      const bool is_long = number >= blob::escape_of(code_width);
      int total = 0;
      const int before = has_longs ? block_exclusive_scan(is_long ? 1 : 0, 0, Sum{}, total) : 0;
      if (index < end) convert(index, number, is_long ? longs + before : -1);
      longs += total;
    }
  }
};

struct NarrowStep {
  blob::NarrowSteps out;

  RLE_DEVICE void operator()(int64_t index, uint64_t step, int64_t slot) const {
    out.codes.store(index, lesser(step, blob::escape_of(out.codes.width)));
    if (slot >= 0) out.longs.store(slot, step);
  }
};

struct WidenStep {
  blob::NarrowSteps narrow;
  const blob::LongCounts* escapes;  // Of all codes.
  blob::Numbers out;

  RLE_DEVICE void operator()(int64_t index, uint64_t code, int64_t slot) const {
    uint64_t step = blob::kBadStep;
    if (escapes->at(narrow.codes.width) == narrow.longs.size) {
      step = slot >= 0 ? narrow.longs.load(slot) : code;
    }
    out.store(index, out.width == 4 ? lesser(step, blob::escape_of(4)) : step);
  }
};

struct SumSpansKernel {
  using Shared = NoShared;
  blob::Numbers gaps;
  int64_t* spans;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int64_t end = lesser((tile + 1) * kStepTileSize, gaps.size);
    int64_t span = 0;
    for (int64_t index = tile * kStepTileSize + thread_index(); index < end;
         index += kBlockThreads) {
      span += static_cast<int64_t>(gaps.load(index)) + 1;
    }
    span = block_reduce(span, Sum{});
    if (thread_index() == 0) spans[tile] = span;
  }
};

struct MarkGapsKernel {
  using Shared = NoShared;
  blob::Numbers gaps;
  const int64_t* running;
  uint32_t* mask;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    int64_t next = tile > 0 ? running[tile - 1] : 0;
    const int64_t end = lesser((tile + 1) * kStepTileSize, gaps.size);
    for (int64_t start = tile * kStepTileSize; start < end; start += kBlockThreads) {
      const int64_t index = start + thread_index();
      const int64_t span = index < end ? static_cast<int64_t>(gaps.load(index)) + 1 : 0;
      int64_t total = 0;
      const int64_t place = next + block_exclusive_scan(span, int64_t{0}, Sum{}, total) + span - 1;
      if (index < end) atomic_or(mask + place / kWordBits, 1U << place % kWordBits);
      next += total;
    }
  }
};

}  // namespace

void CudaBlobKernels::mask_of_gaps(Context& context, const blob::Numbers& gaps, char* mask,
                                   int64_t size) const {
  if (size > 0) fill_bytes(context, mask, 0, ceil_div(size, 64) * 8);
  const int64_t tiles = step_tiles(gaps);
  if (tiles == 0) return;
  auto* spans = scratch<int64_t>(context, tiles);
  for_each_tile(context, tiles, SumSpansKernel{gaps, spans});
  for_each_tile(
      context, tiles,
      MarkGapsKernel{gaps, running_sums(context, spans, tiles), reinterpret_cast<uint32_t*>(mask)});
}

blob::LongCounts CudaBlobKernels::count_longs(Context& context, const blob::Numbers& steps) const {
  if (steps.size == 0) return {};
  return wait_for(context, running_longs(context, steps) + step_tiles(steps) - 1);
}

void CudaBlobKernels::narrow(Context& context, const blob::Numbers& steps,
                             const blob::NarrowSteps& out) const {
  if (steps.size == 0) return;
  for_each_tile(
      context, step_tiles(steps),
      ConvertStepsKernel<NarrowStep>{steps, out.codes.width, running_longs(context, steps), {out}});
}

void CudaBlobKernels::widen(Context& context, const blob::NarrowSteps& narrow,
                            const blob::Numbers& out) const {
  if (out.size == 0) return;
  const blob::LongCounts* running = running_longs(context, narrow.codes);
  const WidenStep convert{narrow, running + step_tiles(out) - 1, out};
  for_each_tile(context, step_tiles(out),
                ConvertStepsKernel<WidenStep>{narrow.codes, narrow.codes.width, running, convert});
}

}  // namespace rle::cuda
