// From blobs to elements or steps. Codes are decoded as runs are.
#include <algorithm>
#include <memory>

#include "cuda/blob/kernels.h"
#include "cuda/blob/located.h"
#include "cuda/blob/mask_stats.h"
#include "cuda/runs/expand.h"
#include "cuda/runs/update.h"

namespace rle::cuda {
namespace {

// Padding bits count too, so that a mark past the last element is found and refused.
RLE_DEVICE bool has_word(const Tile& tile, int word) { return word / 2 * 64 < tile.size; }

// A word of a tile's bitmask, or 0 if there is none.
RLE_DEVICE uint32_t word_at(const char* bitmask, const Tile& tile, int word) {
  const bool exists = bitmask != nullptr && has_word(tile, word);
  return exists ? reinterpret_cast<const uint32_t*>(bitmask + tile.begin / 8)[word] : 0;
}

struct CountMarksKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  BitIndex bits;
  TileMarks* tiles;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const WarpTile tile = bits.tiling[index];
    char* bitmask = bits.payloads[tile.item].bitmask;
    const char* stored = bits.payloads[tile.item].stored_bitmask;
    uint32_t words[kBlobTileWords / kWarpThreads];
    RLE_UNROLL
    for (int turn = 0; turn < kBlobTileWords / kWarpThreads; ++turn) {
      words[turn] =
          word_at(stored != nullptr ? stored : bitmask, tile, turn * kWarpThreads + lane_index());
    }
    uint32_t lane_count = 0;
    uint32_t reach = 0;
    int place = lane_index();
    RLE_UNROLL
    for (const uint32_t word : words) {
      if (stored != nullptr && has_word(tile, place))
        reinterpret_cast<uint32_t*>(bitmask + tile.begin / 8)[place] = word;
      lane_count += count_bits(word);
      if (word != 0) reach = place * kWordBits + highest_bit(word) + 1;
      place += kWarpThreads;
    }
    const TileMarks marks{static_cast<int>(warp_sum(lane_count)),
                          static_cast<int>(warp_max(reach)) - 1};
    if (lane_index() == 0) tiles[index] = marks;
  }
};

// The source and the sink of the scan of the tiles' marks.
struct BitsScan {
  BitIndex bits;
  const TileMarks* tiles;
  blob::Reach* reaches;

  RLE_DEVICE RunningMarks operator()(int64_t index, const Tile& tile) const {
    return {tiles[index].count, tiles[index].count > 0 ? tile.begin + tiles[index].last : -1};
  }
  RLE_DEVICE void operator()(int64_t index, const Tile& tile, const RunningMarks& marks) const {
    bits.running[index] = marks;
    if (tile.ends_item && !bits.payloads[tile.item].has_codes())
      reaches[tile.item] = {marks.count, marks.last + 1};
  }
};

struct SumCodesKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  CodeIndex codes;
  StepSum* sums;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    codes.visit(index, [&](int64_t /*item*/, const CodeSteps& steps, int tile) {
      sum_tile(steps, tile, sums + index, codes.kinds + index);
    });
  }
};

struct CodesScan {
  CodeIndex codes;
  const StepSum* sums;
  blob::Reach* reaches;

  RLE_DEVICE StepSum operator()(int64_t index, const Tile& /*tile*/) const { return sums[index]; }
  RLE_DEVICE void operator()(int64_t index, const Tile& tile, const StepSum& sum) const {
    codes.running[index] = sum;
    if (!tile.ends_item) return;
    const Entries& entries = codes.payloads[tile.item].entries;
    const bool longs_match = codes.running_longs != nullptr
                                 ? codes.running_longs[index] == entries.longs.count
                                 : sum.first_negative == kNowhere;
    reaches[tile.item] = {longs_match ? entries.capacity : -1, sum.total};
  }
};

// A warp takes a tile of a blob with a bitmask or flags.
template <class T>
struct UnpackKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  struct Shared {
    StagedPage<T> staged;
    uint32_t marks[kBlobTileWords];
    uint32_t flags[kBlobTileWords];
    uint16_t marks_before[kBlobTileWords];
  };

  BitIndex bits;
  Tensors out;

  RLE_DEVICE void operator()(Shared& shared, int index) const {
    const WarpTile tile = bits.tiling[index];
    const blob::Payload& payload = bits.payloads[tile.item];
    // An unchecked delta may have more marks than values.
    if (bits.running[index].count > payload.entries.capacity) return;
    uint32_t total = 0;
    RLE_UNROLL
    for (int first = 0; first < kBlobTileWords; first += kWarpThreads) {
      const int word = first + lane_index();
      const uint32_t marks = word_at(payload.bitmask, tile, word);
      const uint32_t through = total + warp_inclusive_sum(count_bits(marks));
      shared.marks[word] = marks;
      shared.flags[word] = word_at(payload.flags, tile, word);
      shared.marks_before[word] = static_cast<uint16_t>(through - count_bits(marks));
      total = shuffle(through, kWarpThreads - 1);
    }
    if (payload.is_delta && total == 0) return;
    sync_warp();

    const T* values =
        hold_global(&payload.entries.values.at<T>(0) + bits.before(index, tile).count);
    const bool is_delta = payload.is_delta;
    const bool fills_runs = payload.method == blob::Method::kRuns;
    const T flag_bit = narrow_bits<T>(payload.flag_bit);
    for_each_page<T>(tile, [&](const WarpTile& page, int start) {
      if (is_delta) shared.staged.read(out, page);
      const auto vector_at = [&](int first) {
        const uint32_t word = static_cast<uint32_t>(start + first) / kWordBits;
        const uint32_t shift = static_cast<uint32_t>(start + first) % kWordBits;
        const uint32_t marks = shared.marks[word];
        const T* next = values + shared.marks_before[word] + count_bits(marks & ~(~0U << shift));
        // The elements of a run all read its value, and only the last moves on.
        const uint32_t reads =
            fills_runs ? (1U << clamped(page.size - first, 0, kLanes<T>)) - 1 : marks >> shift;
        return unpack(next, marks >> shift, reads, shared.flags[word] >> shift, flag_bit,
                      is_delta ? load_vector(shared.staged.elements + first) : Vector{});
      };
      // The values of several vectors are in flight.
      constexpr int kVectors = min_of(16 / kLanes<T>, 4);
      constexpr int kStride = kWarpThreads * kLanes<T>;
      RLE_NO_UNROLL
      for (int first = lane_index() * kLanes<T>; first < page.size; first += kVectors * kStride) {
        Vector vectors[kVectors];
        RLE_UNROLL
        for (int turn = 0; turn < kVectors; ++turn)
          vectors[turn] = vector_at(first + turn * kStride);
        RLE_UNROLL
        for (int turn = 0; turn < kVectors; ++turn)
          store_vector(shared.staged.elements + first + turn * kStride, vectors[turn]);
      }
      shared.staged.write(out, page);
    });
  }

  RLE_DEVICE static Vector unpack(const T* next, uint32_t marks, uint32_t reads, uint32_t flags,
                                  T flag_bit, const Vector& old) {
    Vector vector{};
    uint32_t rank = 0;
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      T element = (flags >> lane & 1) != 0 ? flag_bit : get_lane<T>(old, lane);
      if ((reads >> lane & 1) != 0) element = next[rank];
      rank += marks >> lane & 1;
      set_lane(vector, lane, element);
    }
    return vector;
  }
};

struct PatchCodesKernel {
  using Shared = Targets;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 80);
  CodeIndex codes;
  Operand out;

  RLE_DEVICE void operator()(Shared& targets, int index) const {
    codes.visit(index, [&](int64_t item, const Indexed<CodeSteps>& item_codes, int tile) {
      targets.find_in_item(item_codes, tile, out.view({}, item), codes.payloads[item].size);
      with_width(width_of(item_codes.entries.values.dtype),
                 [&]<class T>() { targets.apply(Patch<T>{}, item_codes.entries.values, tile); });
    });
  }
};

struct WidenCodesKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  CodeSteps codes;
  Column steps;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    const int64_t first = first_entry_of_lane(tile);
    auto cursor = codes.cursor(tile);
    RLE_NO_UNROLL
    for (int64_t entry = first; entry < min_of(first + kLaneEntries, codes.entries.capacity);
         ++entry) {
      steps.set_integer(entry, cursor.next());
    }
  }
};

struct GapsKernel {
  using Shared = Positions<kChunkSize>;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  BitIndex bits;
  Column gaps;

  RLE_DEVICE void operator()(Shared& positions, int index) const {
    const WarpTile tile = bits.tiling[index];
    const RunningMarks before = bits.before(index, tile);
    int64_t next = before.count;
    int64_t previous = before.last - tile.begin;
    RLE_NO_UNROLL
    for (int word = lane_index(); word < kBlobTileWords; word += kWarpThreads) {
      const int count =
          positions.list_warp(word_at(bits.payloads->bitmask, tile, word), word * kWordBits);
      for (int slot = lane_index(); slot < count; slot += kWarpThreads) {
        gaps.set_integer(next + slot,
                         positions.at(slot) - (slot > 0 ? positions.at(slot - 1) : previous) - 1);
      }
      if (count > 0) previous = positions.at(count - 1);
      next += count;
      sync_warp();
    }
  }
};

// Writes every element of one contiguous tensor from its codes.
template <class T>
blob::Job expand_codes(Context& context, const CodeIndex& codes, const Entries& entries,
                       const blob::Batch& out) {
  const WarpTiling tiling = warp_tiling(context, out.items(), kOutputTileSize<T>);
  const Tensors dense = tensors_on_device(context, out.items(), out.operand(), sizeof(T), true);
  const Indexed<CodeSteps> index = codes.of(entries, 0);
  if (entries.coding == Coding::kRuns) {
    return warp_job(context, tiling.tiles,
                    ExpandKernel<Coding::kRuns, T, true, CodeSteps>{index, tiling, dense});
  }
  return warp_job(context, tiling.tiles,
                  ExpandKernel<Coding::kSparse, T, true, CodeSteps>{index, tiling, dense});
}

}  // namespace

const void* CudaBlobKernels::locate(Context& context, std::span<const blob::Payload> payloads,
                                    blob::Reach* reaches) const {
  const blob::Payload* table = upload(context, payloads.data(), std::ssize(payloads));
  const WarpTiling elements =
      tiling_of(context, payloads, kBlobTileSize,
                [](const blob::Payload& payload) { return payload.has_bits() ? payload.size : 0; });
  const BitIndex bits{elements, table, scratch<RunningMarks>(context, elements.tiles)};
  auto* marks = scratch<TileMarks>(context, elements.tiles);
  for_each_warp(context, elements.tiles, CountMarksKernel{bits, marks});
  const BitsScan bits_scan{bits, marks, reaches};
  scan_items<RunningMarks>(context, elements, bits_scan, JoinMarks{});

  const WarpTiling entries =
      tiling_of(context, payloads, kEntryTileSize, [](const blob::Payload& payload) {
        return payload.has_codes() ? payload.entries.capacity : 0;
      });
  const bool has_longs = std::ranges::any_of(
      payloads, [](const blob::Payload& payload) { return payload.entries.longs.count > 0; });
  const CodeIndex codes{
      entries, table, has_longs ? count_long_steps(context, entries, table, 0, nullptr) : nullptr,
      scratch<StepSum>(context, entries.tiles), scratch<StepKind>(context, entries.tiles)};
  auto* sums = scratch<StepSum>(context, entries.tiles);
  for_each_warp(context, entries.tiles, SumCodesKernel{codes, sums});
  const CodesScan codes_scan{codes, sums, reaches};
  scan_items<StepSum>(context, entries, codes_scan, JoinSums{});

  const auto located = std::make_shared<Located>(Located{bits, codes});
  context.keep(located);
  return located.get();
}

blob::Job CudaBlobKernels::unpack(Context& context, std::span<const blob::Payload> payloads,
                                  const void* location, const blob::Batch& out) const {
  const Located& located = *static_cast<const Located*>(location);
  return with_width(out.width(), [&]<class T>() -> blob::Job {
    if (payloads[0].has_codes() && !payloads[0].patches())
      return expand_codes<T>(context, located.codes, payloads[0].entries, out);
    Tensors dense = strided_on_device(context, out);
    dense.operand.bools = false;  // Elements that a delta leaves unchanged keep their bytes.
    const blob::Job unpack_bits =
        warp_job(context, located.bits.tiling.tiles, UnpackKernel<T>{located.bits, dense});
    const blob::Job patch_codes = warp_job(context, located.codes.tiling.tiles,
                                           PatchCodesKernel{located.codes, dense.operand});
    return [unpack_bits, patch_codes] {
      unpack_bits();
      patch_codes();
    };
  });
}

void CudaBlobKernels::unpack_steps(Context& context, const blob::Payload& payload,
                                   const void* location, const Column& steps) const {
  const auto& [bits, codes] = *static_cast<const Located*>(location);
  for_each_warp(context, bits.tiling.tiles, GapsKernel{bits, steps});
  for_each_warp(context, codes.tiling.tiles,
                WidenCodesKernel{{payload.entries, codes.running_longs}, steps});
}

}  // namespace rle::cuda
