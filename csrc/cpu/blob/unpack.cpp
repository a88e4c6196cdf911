// From blobs to elements or steps, on torch's threads. Codes are decoded as runs are.
#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "core/errors.h"
#include "cpu/blob/kernels.h"
#include "cpu/blob/located.h"
#include "cpu/blob/tiles.h"
#include "cpu/runs/index.h"
#include "cpu/runs/kernels.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

Tiling tiling_of(const blob::Payload& payload) {
  return uniform_tiling(Items::uniform(1, payload.size), kBlobTileSize);
}

const uint64_t* words_at(const char* bits, const Tile& tile) {
  return bits != nullptr ? reinterpret_cast<const uint64_t*>(bits) + tile.begin / kWordBits
                         : nullptr;
}

// The position of the last mark before a tile, or -1.
int64_t last_mark_before(const blob::Payload& payload, const int64_t* before, int64_t tile) {
  if (before[tile] == 0) return -1;
  const auto* words = reinterpret_cast<const uint64_t*>(payload.bitmask);
  const int64_t holder =
      last_at_most(0, tile, before[tile] - 1, [&](int64_t index) { return before[index]; });
  int64_t word = min_of((holder + 1) * kBlobTileWords, ceil_div(payload.size, kWordBits)) - 1;
  while (words[word] == 0) --word;
  return word * kWordBits + kWordBits - 1 - std::countl_zero(words[word]);
}

const int64_t* count_marks(Context& context, const blob::Payload& payload, blob::Reach& reach) {
  const Tiling tiling = tiling_of(payload);
  auto* before = scratch<int64_t>(context, tiling.tiles + 1);
  before[0] = 0;
  for_each_tile(context, tiling, parts_for(context, payload.size / 8, 1), [&](int /*part*/) {
    return [&](int64_t index, const Tile& tile) {
      const auto words = static_cast<int>(ceil_div(tile.size, kWordBits));
      if (payload.stored_bitmask != nullptr) {
        std::memcpy(payload.bitmask + tile.begin / 8, words_at(payload.stored_bitmask, tile),
                    words * sizeof(uint64_t));
      }
      before[index + 1] = blob_tile_kernels().count_bits(words_at(payload.bitmask, tile), words);
    };
  });
  std::partial_sum(before, before + tiling.tiles + 1, before);
  reach = {before[tiling.tiles], last_mark_before(payload, before, tiling.tiles) + 1};
  return before;
}

blob::Unmarked unmarked_in(const blob::Payload& payload) {
  if (payload.method == blob::Method::kRuns) return blob::Unmarked::kNextValue;
  if (payload.method == blob::Method::kFlagged) return blob::Unmarked::kFlag;
  return payload.is_delta ? blob::Unmarked::kUnchanged : blob::Unmarked::kZero;
}

// `buffers` serve up to `parts` threads.
void unpack_bits(const Context& context, const blob::Payload& payload, const int64_t* marks_before,
                 const ItemView& out, const StagingBuffers& buffers, int parts) {
  const int width = buffers.width();
  const Tiling tiling = tiling_of(payload);
  for_each_tile(context, tiling, min_of(parts, parts_for(context, tiling, width)), [&](int part) {
    return [&, buffer = buffers.of(part)](int64_t index, const Tile& tile) {
      const int64_t before = payload.bitmask != nullptr ? marks_before[index] : 0;
      const TileUnpacking share{unmarked_in(payload),
                                words_at(payload.bitmask, tile),
                                words_at(payload.flags, tile),
                                payload.flag_bit,
                                payload.entries.values.data + before * width,
                                payload.entries.capacity - before};
      if (out.layout->contiguous()) {
        return blob_tile_kernels().unpack(share, width, tile.size, out.data + tile.begin * width);
      }
      gather(out, width, tile.begin, tile.size, buffer);
      blob_tile_kernels().unpack(share, width, tile.size, buffer);
      spread(out, width, tile.begin, tile.size, buffer);
    };
  });
}

void unpack_codes(Context& context, const blob::Payload& payload, const EntryIndex& index,
                  const ItemView& out) {
  const Items items = Items::uniform(1, payload.size);
  const Operand dense{.data = out.data, .layout = *out.layout};
  if (!payload.patches())
    return CpuRunKernels().expand(context, payload.entries, index, items, dense);
  CpuRunKernels().update(context, payload.entries, index, items, dense, {Action::kPatch});
}

}  // namespace

const void* CpuBlobKernels::locate(Context& context, std::span<const blob::Payload> payloads,
                                   blob::Reach* reaches) const {
  const auto kept = std::make_shared<std::vector<Located>>(payloads.size());
  context.keep(kept);
  Located* located = kept->data();
  for (size_t item = 0; item < payloads.size(); ++item) {
    const blob::Payload& payload = payloads[item];
    if (payload.bitmask != nullptr)
      located[item].marks_before = count_marks(context, payload, reaches[item]);
    if (!payload.has_codes()) continue;
    Entries entries = payload.entries;
    located[item].index = CpuRunKernels().index(context, entries, {}, false);
    const Validation& validation = located[item].index.validation;
    reaches[item] = {validation.negative_entry == kNowhere ? validation.count : -1,
                     validation.total};
  }
  return located;
}

blob::Job CpuBlobKernels::unpack(Context& context, std::span<const blob::Payload> payloads,
                                 const void* location, const blob::Batch& out) const {
  const auto* located = static_cast<const Located*>(location);
  for (size_t item = 0; item < payloads.size(); ++item) {
    const blob::Payload& payload = payloads[item];
    if (payload.bitmask != nullptr &&
        located[item].marks_before[tiling_of(payload).tiles] > payload.entries.capacity) {
      refuse("blob is malformed: its bitmask marks more elements than it has values");
    }
  }
  const int parts = parts_for(context, out.items().elements, out.width());
  const StagingBuffers buffers(context, &out.operand(), out.width(), kBlobTileSize, parts);
  return [=, &context, &out] {
    for (int64_t item = 0; item < out.items().count; ++item) {
      const blob::Payload& payload = payloads[item];
      const ItemView view = out.operand().view(out.items(), item);
      if (payload.has_bits())
        unpack_bits(context, payload, located[item].marks_before, view, buffers, parts);
      if (payload.has_codes()) unpack_codes(context, payload, located[item].index, view);
    }
  };
}

void CpuBlobKernels::unpack_steps(Context& context, const blob::Payload& payload,
                                  const void* location, const Column& steps) const {
  const auto& located = *static_cast<const Located*>(location);
  const bool wide = steps.dtype == Dtype::kInt64;
  if (payload.has_codes()) {
    return for_each_entry_tile(
        context, payload.entries, located.index,
        [&](int64_t tile, const auto* tile_steps, int size) {
          if (wide) {
            std::copy_n(tile_steps, size, &steps.at<int64_t>(tile * kEntryTileSize));
          } else {
            std::copy_n(tile_steps, size, &steps.at<int32_t>(tile * kEntryTileSize));
          }
        });
  }
  const Tiling tiling = tiling_of(payload);
  const auto& before = located.marks_before;
  for_each_tile(context, tiling, parts_for(context, tiling, 1), [&](int /*part*/) {
    return [&](int64_t tile_index, const Tile& tile) {
      const auto count = static_cast<int>(before[tile_index + 1] - before[tile_index]);
      if (count == 0) return;
      uint16_t positions[kBlobTileSize + kPositionSlack];
      tile_kernels().compact(words_at(payload.bitmask, tile), tile.size, count, positions);
      tile_kernels().write_steps(
          positions, count, last_mark_before(payload, before, tile_index) - tile.begin,
          span_bias(Coding::kSparse), wide, steps.data + before[tile_index] * (wide ? 8 : 4));
    };
  });
}

}  // namespace rle::cpu
