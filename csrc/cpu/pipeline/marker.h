// Runs the mask step over all tiles, on torch's threads.
#pragma once

#include <bit>
#include <cstring>
#include <utility>

#include "core/runs/kernels.h"
#include "cpu/pages.h"
#include "cpu/parallel.h"
#include "cpu/pipeline/rows.h"
#include "cpu/pipeline/scan.h"
#include "cpu/staging.h"

namespace rle::cpu {

// The most scratch that 64 elements take. See Note [Stash] in scan.h.
inline constexpr int kKeptBytesPerWord = 14;

inline int words_of(const Tile& tile) { return static_cast<int>(ceil_div(tile.size, kWordBits)); }

// One thread's share of the mask step.
class Marker {
 public:
  Marker(const EncodeTask& task, StagedReader tested, StagedReader other, const FreshPages& pages)
      : task_(task), tested_(tested), other_(other), pages_(pages) {}

  // Sets where the data of the following tiles is kept.
  void keep_at(char* kept) {
    kept_ = kept_from_ = kept;
    mapped_ = 0;
  }

  // Tests a tile with the task's selector, fills in bits(), and returns how many are set.
  int mask(const Tile& tile) {
    elements_ = nullptr;
    if (!ends_runs(task_.selector.predicate)) return test(tile, tile.size);
    const int pairs = tile.ends_item ? tile.size - 1 : tile.size;
    bits_[pairs / kWordBits] = 0;
    const int count = test(tile, pairs);
    if (!tile.ends_item) return count;
    bits_[pairs / kWordBits] |= uint64_t{1} << (pairs % kWordBits);
    return count + 1;
  }

  uint64_t* bits() { return bits_; }
  const char* reference() const { return reference_; }

  // Replaces `mask` for a caller that runs its own tests. The element after the tile is readable
  // too, unless the tile ends its item.
  const char* read(const Tile& tile) {
    return elements_ = read(tested_, *task_.tested, tile, tile.size + (tile.ends_item ? 0 : 1));
  }

  // Keeps what the scatter step needs of the tile that was just masked or read, in `room` bytes for
  // each word. If that is too little, `marks.kept` is null.
  void keep(const Tile& tile, const uint64_t* bits, int count, TileMarks& marks,
            int room = kKeptBytesPerWord) {
    map_ahead();
    marks.count = count;
    marks.kept = kept_;
    marks.stashed = false;
    if (count == 0) return;

    const int words = words_of(tile);
    const int stash_bytes = (count * (task_.width + 2) + 7) / 8 * 8;
    if (count == tile.size || stash_bytes > words * room) {
      marks.last = static_cast<int16_t>(last_mark(bits, words));
      if (count < tile.size) marks.kept = room >= 8 ? keep_bits(tile, bits) : nullptr;
      return;
    }
    if (task_.source != task_.tested) elements_ = read(other_, *task_.source, tile, tile.size);
    const Packing packing{bits, count, count, positions_, kept_};
    if (elements_ == nullptr) {
      kernels_.scatter(rows_, task_.width, packing);
    } else {
      kernels_.scatter(elements_, tile.size, task_.width, packing);
    }
    std::memcpy(kept_ + int64_t{count} * task_.width, positions_, count * sizeof(uint16_t));
    kept_ += stash_bytes;
    marks.last = static_cast<int16_t>(positions_[count - 1]);
    marks.stashed = true;
  }

  // Uses 8 of the kKeptBytesPerWord bytes that each word of the tile has.
  const char* keep_bits(const Tile& tile, const uint64_t* bits) {
    const size_t bytes = words_of(tile) * sizeof(uint64_t);
    std::memcpy(kept_, bits, bytes);
    kept_ += bytes;
    return kept_ - bytes;
  }

 private:
  // How much a thread will keep is not known, so this maps as many more bytes as it has used so
  // far.
  void map_ahead() {
    const int64_t used = kept_ - kept_from_;
    if (used < mapped_ || !pages_.any()) return;
    const int64_t bytes = min_of(used, FreshPages::kBatchBytes / 4);
    pages_.map(kept_, bytes);
    mapped_ = used + bytes;
  }

  static int last_mark(const uint64_t* bits, int words) {
    int word = words - 1;
    while (bits[word] == 0) --word;
    return word * kWordBits + kWordBits - 1 - std::countl_zero(bits[word]);
  }

  const char* read(StagedReader& reader, const Operand& operand, const Tile& tile, int size) const {
    return reader.read(operand.view(task_.items, tile.item), tile.begin, size);
  }

  // Tests `size` elements. Sets elements_ unless they were tested row by row.
  int test(const Tile& tile, int size) {
    const Selector& selector = task_.selector;
    const ItemView view = task_.tested->view(task_.items, tile.item);
    const int width = width_of(selector.dtype);
    if (task_.reference == nullptr && has_long_rows(*view.layout, width)) {
      list_rows(view, width, tile.begin, size + (ends_runs(selector.predicate) ? 1 : 0), rows_);
      return kernels_.mask(selector, constant_, rows_, bits_);
    }
    if (ends_runs(selector.predicate)) {
      elements_ = tested_.read(view, tile.begin, size + 1);
      return kernels_.mask(selector, constant_, elements_, elements_ + task_.width, size, bits_);
    }
    elements_ = tested_.read(view, tile.begin, size);
    if (task_.reference != nullptr) reference_ = read(other_, *task_.reference, tile, size);
    return kernels_.mask(selector, constant_, elements_, reference_, size, bits_);
  }

  const TileKernels& kernels_ = tile_kernels();
  const EncodeTask& task_;
  const Bits128 constant_ = task_.selector.constant();
  StagedReader tested_;
  StagedReader other_;  // The reference, or the source beside a mask.
  TileRows rows_;
  const FreshPages& pages_;  // Covers the room of all threads.
  char* kept_ = nullptr;
  char* kept_from_ = nullptr;
  int64_t mapped_ = 0;  // Bytes from kept_from_ on.
  const char* elements_ = nullptr;
  const char* reference_ = nullptr;
  uint64_t bits_[kMaxTileSize / kWordBits + 2];
  uint16_t positions_[kMaxTileSize + kPositionSlack];
};

// Calls mark(marker, index, tile, marks) for each tile. The result has room for scan_tiles.
template <class Mark>
TileMarks* mark_tiles(Context& context, const EncodeTask& task, const Tiling& tiling,
                      const Mark& mark) {
  auto* tiles = scratch<TileMarks>(context, tiling.tiles + 1);
  if (tiling.tiles == 0) return tiles;
  const int tested_width = width_of(task.selector.dtype);
  const int parts = parts_for(context, tiling, tested_width);
  const Operand* other = task.source != task.tested ? task.source : task.reference;
  const StagingBuffers for_tested(context, task.tested, tested_width, tiling.tile_size + 1, parts);
  const StagingBuffers for_other(context, other, task.width, tiling.tile_size, parts);
  const int64_t kept_bytes = tiling.words(kWordBits) * kKeptBytesPerWord + 8 * tiling.tiles;
  char* kept = scratch<char>(context, kept_bytes);
  const FreshPages pages(context, kept, kept_bytes);

  for_each_piece(context, tiling.tiles, parts, [&](int part) {
    return [&,
            marker =
                Marker(task, StagedReader(for_tested, part), StagedReader(for_other, part), pages),
            next = int64_t{-1}](int64_t begin, int64_t end) mutable {
      // Neighbouring pieces fill their room from its start, so unused pages are never touched.
      if (begin != std::exchange(next, end)) {
        const int64_t room = tiling.first_word(tiling.tile(begin), kWordBits) * kKeptBytesPerWord;
        marker.keep_at(kept + (room / 8 + begin) * 8);
      }
      visit_tiles(tiling, begin, end, [&](int64_t index, const Tile& tile) {
        mark(marker, index, tile, tiles[index]);
      });
    };
  });
  return tiles;
}

}  // namespace rle::cpu
