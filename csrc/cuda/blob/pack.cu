// Tensors and deltas on the pipeline: the launches, and a sink for blobs.
#include <algorithm>
#include <memory>

#include "cuda/blob/kernels.h"
#include "cuda/blob/survey.h"
#include "cuda/pipeline/scatter.h"

namespace rle::cuda {
namespace {

// Writes steps as codes, or nothing if `width` is 0. See Note [Narrow steps].
struct CodeSink {
  using Step = int64_t;
  char* codes;
  int width;

  RLE_DEVICE CodeSink from(int entry) const {
    return {hold_global(codes + int64_t{entry} * width), width};
  }
  RLE_DEVICE void set(int entry, Step step) const {
    const auto code = static_cast<uint32_t>(lesser(step, escape_of(width)));
    if (width == 1) reinterpret_cast<uint8_t*>(codes)[entry] = static_cast<uint8_t>(code);
    if (width == 2) reinterpret_cast<uint16_t*>(codes)[entry] = static_cast<uint16_t>(code);
    if (width == 4) reinterpret_cast<uint32_t*>(codes)[entry] = code;
  }
  RLE_DEVICE uintptr_t place() const { return 0; }
};

// A warp takes a tile.
template <class T, bool kBools>
struct PackKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(false, 96);
  union Shared {
    uint32_t words[kBlobTileWords];
    Positions<kChunkSize> positions;
  };

  Surveyed found;
  const blob::Payload* payloads;
  const blob::Summary* running;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = found.tiling[index];
    const blob::Payload& payload = payloads[tile.item];
    if (payload.method == blob::Method::kRaw) return;
    const blob::Summary before = tile.begin > 0 ? running[index - 1] : blob::Summary{};
    const auto count = static_cast<int>(running[index].count - before.count);
    const Record record = found.records.of(found.tiling, tile, count);
    const int64_t previous = (before.count > 0 ? before.last : -1) - tile.begin;
    const int bias = span_bias(payload.entries.coding);
    const int width = payload.has_codes() ? width_of(payload.entries.steps.dtype) : 0;

    if (width == 0) {
      recall_words(record, count, tile.size, shared.words);
      write_bitmask(payload.bitmask, tile, [&](int word) { return shared.words[word]; });
    } else if (const int64_t next = before.all_longs(bias).at(width);
               next < running[index].all_longs(bias).at(width)) {
      recall_words(record, count, tile.size, shared.words);
      write_long_steps(shared.words, tile.size, previous, payload.entries, next);
    }
    if (count == 0) return;
    sync_warp();
    T* values = &payload.entries.values.at<T>(before.count);
    char* codes = width > 0 ? payload.entries.steps.data + before.count * width : payload.bitmask;
    TileScatter<T, StridedTile<T>, kBools>{
        record, {found.tensors, tile}, tile.size, count, previous, bias}
        .run(shared.positions, values, CodeSink{codes, width});
  }

  // `earlier` is the position of the mark before the tile.
  RLE_DEVICE static void write_long_steps(const uint32_t* words, int size, int64_t earlier,
                                          const Entries& out, int64_t next) {
    const int64_t escape = escape_of(width_of(out.steps.dtype));
    for_each_first_mark(words, size, [&](int position, int previous) {
      const int64_t step = position - (previous >= 0 ? previous : earlier) - span_bias(out.coding);
      const bool is_long = position >= 0 && step >= escape;
      const uint32_t lanes = ballot(is_long);
      if (is_long) out.longs.column.set_integer(next + count_earlier_lanes(lanes), step);
      next += count_bits(lanes);
    });
  }
};

// Calls `body.operator()<T, kBools>()`.
template <class Body>
void with_elements(const blob::Batch& batch, const Body& body) {
  if (batch.dtype() == Dtype::kBool) return body.template operator()<uint8_t, true>();
  with_width(batch.width(), [&]<class T>() { body.template operator()<T, false>(); });
}

void survey_tiles(Context& context, const blob::Batch& tensors, const Surveyed& found,
                  const blob::Payload* payloads) {
  const Bits128 flag_bit = blob::flag_bit_of(tensors.dtype());
  with_elements(tensors, [&]<class T, bool kBools>() {
    with_packing(is_packed(tensors.items(), tensors.operand(), sizeof(T)), [&]<bool kPacked>() {
      for_each_warp(context, found.tiling.tiles,
                    SurveyKernel<T, kBools, kPacked>{found, flag_bit, payloads});
    });
  });
}

void survey_changes(Context& context, const blob::Batch& tensors, const blob::Batch& bases,
                    const Surveyed& found, blob::Survey* surveys) {
  const bool packed = is_packed(tensors.items(), tensors.operand(), tensors.width()) &&
                      is_packed(bases.items(), bases.operand(), bases.width());
  const Tensors old =
      tensors_on_device(context, bases.items(), bases.operand(), bases.width(), packed);
  with_elements(tensors, [&]<class T, bool kBools>() {
    with_packing(packed, [&]<bool kPacked>() {
      constexpr Predicate kDiffers = kBools ? Predicate::kBoolDiffers : Predicate::kDiffers;
      for_each_warp(context, found.tiling.tiles,
                    SurveyChangesKernel<kDiffers, T, kPacked>{found, old, surveys});
    });
  });
}

}  // namespace

const void* CudaBlobKernels::survey(Context& context, const blob::Batch& tensors,
                                    const blob::Batch* bases, blob::Survey* surveys) const {
  const WarpTiling tiling = warp_tiling(context, tensors.items(), kBlobTileSize);
  const auto found = std::make_shared<Surveyed>(
      Surveyed{tiling, strided_on_device(context, tensors),
               Records::allocate(context, tensors.items(), tensors.width()),
               scratch<TileSummaries>(context, tiling.tiles)});
  context.keep(found);
  if (bases != nullptr) {
    survey_changes(context, tensors, *bases, *found, surveys);
  } else {
    survey_tiles(context, tensors, *found, nullptr);
  }
  for (int marking = 0; marking < (bases != nullptr ? 1 : blob::kMarkings); ++marking) {
    const SummaryScan scan{found->summaries, static_cast<blob::Marking>(marking), surveys, nullptr,
                           nullptr};
    scan_items(context, tiling, scan, scan, scan);
  }
  return found.get();
}

void CudaBlobKernels::pack(Context& context, const blob::Batch& tensors, const void* surveyed,
                           std::span<const blob::Payload> payloads) const {
  const Surveyed& found = *static_cast<const Surveyed*>(surveyed);
  const blob::Payload* table = upload(context, payloads.data(), std::ssize(payloads));
  auto* running = scratch<blob::Summary>(context, found.tiling.tiles);
  if (!payloads[0].is_delta) survey_tiles(context, tensors, found, table);
  for (const blob::Marking marking : {blob::kAnyBit, blob::kBeyondFlag, blob::kRunEnd}) {
    if (std::ranges::count(payloads, marking, &blob::Payload::marking) == 0) continue;
    const SummaryScan scan{found.summaries, marking, nullptr, table, running};
    scan_items(context, found.tiling, scan, scan, scan);
  }
  with_elements(tensors, [&]<class T, bool kBools>() {
    for_each_warp(context, found.tiling.tiles, PackKernel<T, kBools>{found, table, running});
  });
}

}  // namespace rle::cuda
