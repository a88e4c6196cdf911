// Tensors and deltas on the pipeline: a mask step with three markings, and a sink for blobs.
#include <algorithm>
#include <cstring>
#include <memory>

#include "core/errors.h"
#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/pipeline/emitter.h"
#include "cpu/pipeline/marker.h"

namespace rle::cpu {
namespace {

using blob::kAnyBit;
using blob::kBeyondFlag;
using blob::kMarkings;
using blob::kRunEnd;

// What a blob needs of a tile besides its TileMarks, which belong to the marking that the tile
// kept.
struct TileStats {
  blob::TileSummary summaries[kMarkings];
  blob::Marking kept;
  const char* flags;  // Set if the tile kept kBeyondFlag.
  uint64_t base_term;
  int64_t first_long;

  // In most tensors no element holds just the flag bit.
  bool has_flags() const { return summaries[kBeyondFlag].count < summaries[kAnyBit].count; }
};

struct MaskedTiles {
  TileMarks* marks;
  TileStats* tiles;
};

EncodeTask task_of(const blob::Batch& tensors, const blob::Batch* bases) {
  return {Coding::kSparse,
          Selector::changed(tensors.dtype()),
          tensors.items(),
          tensors.width(),
          &tensors.operand(),
          &tensors.operand(),
          bases != nullptr ? &bases->operand() : nullptr};
}

blob::TileSummary summarize(uint64_t* bits, const Tile& tile, int marking) {
  std::fill(bits + words_of(tile), bits + kBlobTileWords, 0);
  return blob_tile_kernels().summarize(bits, blob::bias_of(marking));
}

// The bits of a tile under every marking.
struct TileBits {
  alignas(64) uint64_t of[kMarkings][kBlobTileWords];

  // Also reads the element after the tile, unless the tile ends its item.
  void test(const char* elements, const Tile& tile, Dtype dtype) {
    if (dtype == Dtype::kBool) return test_bools(elements, tile);
    uint64_t* const outs[] = {of[kAnyBit], of[kBeyondFlag], of[kRunEnd]};
    blob_tile_kernels().mark_all(elements, width_of(dtype), tile.size, tile.ends_item,
                                 blob::flag_bit_of(dtype), outs);
  }

  // True has only the flag bit set, so all markings follow from kAnyBit.
  void test_bools(const char* elements, const Tile& tile) {
    const uint64_t* any = of[kAnyBit];
    uint64_t* ends = of[kRunEnd];
    const Selector selector = Selector::any_bit(Dtype::kBool);
    tile_kernels().mask(selector, selector.bits, elements, nullptr, tile.size, of[kAnyBit]);
    const int last = words_of(tile) - 1;
    std::fill_n(of[kBeyondFlag], last + 1, 0);
    for (int word = 0; word < last; ++word) {
      ends[word] = any[word] ^ (any[word] >> 1 | any[word + 1] << (kWordBits - 1));
    }
    const uint64_t last_bit = uint64_t{1} << (tile.size - 1) % kWordBits;
    const bool last_ends = tile.ends_item || passes<Predicate::kEndsBoolRun>(
                                                 elements[tile.size - 1], elements[tile.size]);
    ends[last] = ((any[last] ^ any[last] >> 1) & ~last_bit) | (last_ends ? last_bit : 0);
  }

  // Overwrites the bits of kAnyBit with the flags.
  const uint64_t* flags(const Tile& tile) {
    for (int word = 0, end = words_of(tile); word < end; ++word)
      of[kAnyBit][word] ^= of[kBeyondFlag][word];
    return of[kAnyBit];
  }
};

// See Note [Kept marks] in core/blob/kernels.h.
void mask_tensor_tile(Marker& marker, const Tile& tile, Dtype dtype, TileMarks& marks,
                      TileStats& tile_stats) {
  TileBits bits;
  bits.test(marker.read(tile), tile, dtype);
  for (const blob::Marking marking : {kAnyBit, kBeyondFlag, kRunEnd}) {
    const bool same_as_any_bit =
        marking == kBeyondFlag &&
        std::equal(bits.of[kAnyBit], bits.of[kAnyBit] + words_of(tile), bits.of[marking]);
    tile_stats.summaries[marking] = same_as_any_bit ? tile_stats.summaries[kAnyBit]
                                                    : summarize(bits.of[marking], tile, marking);
  }
  tile_stats.kept = blob::kept_marking(tile_stats.summaries, tile.size, width_of(dtype));
  tile_stats.flags =
      tile_stats.kept == kBeyondFlag ? marker.keep_bits(tile, bits.flags(tile)) : nullptr;
  marker.keep(tile, bits.of[tile_stats.kept], tile_stats.summaries[tile_stats.kept].count, marks,
              kKeptBytesPerWord - (tile_stats.flags != nullptr ? 8 : 0));
}

void mask_delta_tile(Marker& marker, const Tile& tile, Dtype dtype, TileMarks& marks,
                     TileStats& tile_stats) {
  const int64_t width = width_of(dtype);
  marker.keep(tile, marker.bits(), marker.mask(tile), marks);
  tile_stats = {{summarize(marker.bits(), tile, kAnyBit)}, kAnyBit, nullptr, 0, 0};
  tile_stats.base_term =
      blob_tile_kernels().checksum(marker.reference(), tile.size * width,
                                   tile.begin * width / blob::kPageBytes, dtype == Dtype::kBool);
}

// Scans the marks of the markings that the blobs have chosen, and their long steps.
void scan_chosen(const Tiling& tiling, const MaskedTiles& masked,
                 std::span<const blob::Payload> payloads) {
  for (int64_t item = 0; item < tiling.items.count; ++item) {
    const blob::Marking marking = payloads[item].marking();
    const int code_width = width_of(payloads[item].entries.steps.dtype);
    blob::Summary before{};
    for (int64_t index = tiling.first_tile(item), begin = 0; index < tiling.first_tile(item + 1);
         ++index, begin += tiling.tile_size) {
      const blob::TileSummary& summary = masked.tiles[index].summaries[marking];
      masked.marks[index].count = summary.count;
      masked.marks[index].last = static_cast<int16_t>(summary.last);
      masked.tiles[index].first_long = before.all_longs(blob::bias_of(marking)).at(code_width);
      before = before.then(blob::Summary::of(summary, begin), blob::bias_of(marking));
    }
  }
  scan_tiles(tiling, masked.marks);
}

// Writes all of a tile's codes but the first, whose step begins in an earlier tile.
template <class Code>
void write_inner_codes(const uint16_t* __restrict positions, int count, int bias,
                       Code* __restrict codes) {
  constexpr auto kMost = static_cast<int16_t>(sizeof(Code) == 1 ? UINT8_MAX : INT16_MAX);
  for (int index = 1; index < count; ++index) {
    const auto step = static_cast<int16_t>(positions[index] - positions[index - 1] - bias);
    codes[index] = static_cast<Code>(min_of(step, kMost));
  }
}

// The sink for codes. See Note [Narrow steps] in core/runs/entries.h.
void write_codes(const uint16_t* positions, const TileMarks& marks, const TileStats& tile_stats,
                 const blob::Payload& payload) {
  const Column& longs = payload.entries.longs.column;
  const int bias = span_bias(payload.entries.coding);
  const int width = width_of(payload.entries.steps.dtype);
  char* codes = payload.entries.steps.data + marks.offset * width;
  int64_t next_long = tile_stats.first_long;

  const int64_t first = positions[0] - marks.previous - bias;
  payload.entries.steps.set_integer(marks.offset, min_of(first, escape_of(width)));
  if (first >= escape_of(width)) longs.set_integer(next_long++, first);
  with_width(width, [&]<class Code>() {
    if constexpr (sizeof(Code) <= 4)
      write_inner_codes(positions, marks.count, bias, reinterpret_cast<Code*>(codes));
  });
  const char* code = codes;
  for (int left = width == 1 ? tile_stats.summaries[payload.marking()].long_steps : 0; left > 0;
       --left) {
    code = static_cast<const char*>(
        std::memchr(code + 1, UINT8_MAX, codes + marks.count - (code + 1)));
    const uint16_t* position = positions + (code - codes);
    longs.set_integer(next_long++, position[0] - position[-1] - bias);
  }
}

// One thread's share of packing.
class Packer {
 public:
  Packer(const EncodeTask& task, StagedReader source) : task_(task), emitter_(task, source) {}

  // The offset of `marks` counts within the blob.
  void pack(const Tile& tile, TileMarks marks, const TileStats& tile_stats,
            const blob::Payload& payload) {
    const size_t bytes = words_of(tile) * sizeof(uint64_t);
    const auto place_in = [&](char* bits) { return bits + tile.begin / 8; };
    const void* flags = recall(tile, marks, tile_stats, payload.marking());
    if (payload.flags != nullptr) std::memcpy(place_in(payload.flags), flags, bytes);

    char* values = payload.entries.values.data + marks.offset * task_.width;
    if (payload.bitmask == nullptr) {
      if (marks.count == 0) return;
      return emitter_.emit(tile, marks, marks.count, values, [&](const uint16_t* positions) {
        write_codes(positions, marks, tile_stats, payload);
      });
    }
    auto* bits = reinterpret_cast<uint64_t*>(place_in(payload.bitmask));
    if (marks.count > 0 && marks.count < tile.size && !marks.stashed) {
      // The kept bits are copied unchanged, so there is nothing to compact.
      std::memcpy(bits, marks.kept, bytes);
      blob_tile_kernels().pack(emitter_.read(tile), task_.width, bits, marks.count, values);
      if (task_.source->bools) normalize_bools(values, marks.count);
      return;
    }
    std::memset(bits, 0, bytes);
    if (marks.count == 0) return;
    emitter_.emit(tile, marks, marks.count, values, [&](const uint16_t* positions) {
      if (marks.count == tile.size) {
        std::memset(bits, UINT8_MAX, bytes);
        bits[words_of(tile) - 1] >>= -tile.size & (kWordBits - 1);
        return;
      }
      for (const uint16_t position : std::span(positions, marks.count)) {
        bits[position / kWordBits] |= uint64_t{1} << position % kWordBits;
      }
    });
  }

 private:
  // Makes `marks` hold the chosen marking, and returns the tile's flags.
  const void* recall(const Tile& tile, TileMarks& marks, const TileStats& tile_stats,
                     blob::Marking chosen) {
    static constexpr uint64_t kNone[kBlobTileWords] = {};
    const bool needs_flags = chosen == kBeyondFlag && tile_stats.has_flags();
    const blob::Marking needed = chosen == kBeyondFlag && !needs_flags ? kAnyBit : chosen;
    const void* flags = needs_flags ? static_cast<const void*>(tile_stats.flags) : kNone;
    if (flags != nullptr &&
        (marks.count == 0 || (tile_stats.kept == needed && marks.kept != nullptr)))
      return flags;

    const Dtype dtype = task_.selector.dtype;
    const char* elements = emitter_.read(tile, tile.ends_item ? 0 : 1);
    marks.kept = reinterpret_cast<const char*>(bits_.of[chosen]);
    marks.stashed = false;
    if (tile_stats.kept == needed && dtype != Dtype::kBool) {
      const Bits128 flag_bit = blob::flag_bit_of(dtype);
      tile_kernels().mask(Selector::any_bit(dtype), {~flag_bit.low, ~flag_bit.high}, elements,
                          nullptr, tile.size, bits_.of[chosen]);
    } else {
      bits_.test(elements, tile, dtype);
      flags = needs_flags ? bits_.flags(tile) : kNone;
    }
    if (summarize(bits_.of[chosen], tile, chosen) != tile_stats.summaries[chosen]) input_changed();
    return flags;
  }

  const EncodeTask& task_;
  Emitter emitter_;
  TileBits bits_;
};

}  // namespace

const void* CpuBlobKernels::gather_stats(Context& context, const blob::Batch& tensors,
                                         const blob::Batch* bases,
                                         blob::MaskStats* item_stats) const {
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(tensors.items(), kBlobTileSize, table);
  auto* tiles = scratch<TileStats>(context, tiling.tiles);
  const auto mask_one_tile = bases != nullptr ? mask_delta_tile : mask_tensor_tile;
  TileMarks* marks =
      mark_tiles(context, task_of(tensors, bases), tiling,
                 [&](Marker& marker, int64_t index, const Tile& tile, TileMarks& tile_marks) {
                   mask_one_tile(marker, tile, tensors.dtype(), tile_marks, tiles[index]);
                 });

  for (int64_t index = 0; index < tiling.tiles; ++index) {
    const Tile tile = tiling.tile(index);
    blob::MaskStats& stats = item_stats[tile.item];
    for (int marking = 0; marking < kMarkings; ++marking) {
      const auto summary = blob::Summary::of(tiles[index].summaries[marking], tile.begin);
      stats.summaries[marking] = stats.summaries[marking].then(summary, blob::bias_of(marking));
    }
    if (bases != nullptr) stats.base_checksum += tiles[index].base_term;
  }
  return new (scratch<MaskedTiles>(context, 1)) MaskedTiles{marks, tiles};
}

void CpuBlobKernels::pack(Context& context, const blob::Batch& tensors, const blob::Batch* bases,
                          const void* mask_result, std::span<const blob::Payload> payloads) const {
  const MaskedTiles& masked = *static_cast<const MaskedTiles*>(mask_result);
  const EncodeTask task = task_of(tensors, nullptr);
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(task.items, kBlobTileSize, table);
  scan_chosen(tiling, masked, payloads);

  const int parts = parts_for(context, tiling, task.width);
  const StagingBuffers buffers(context, task.source, task.width, kBlobTileSize + 1, parts);
  for_each_tile(context, tiling, parts, [&](int part) {
    return [&, packer = Packer(task, StagedReader(buffers, part))](int64_t index,
                                                                   const Tile& tile) mutable {
      if (payloads[tile.item].method == blob::Method::kRaw) return;
      TileMarks marks = masked.marks[index];
      marks.offset -= masked.marks[tiling.first_tile(tile.item)].offset;
      packer.pack(tile, marks, masked.tiles[index], payloads[tile.item]);
    };
  });
  if (!blob::any_has(blob::Predictor::kBase, payloads)) return;
  auto* reaches = blob::zeroed_scratch<blob::Reach>(*this, context, payloads.size());
  predict_from_bases(context, payloads, locate(context, payloads, reaches), *bases,
                     blob::Direction::kEncode);
}

}  // namespace rle::cpu
