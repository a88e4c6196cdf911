// Runs mask, scan, compact and scatter over all tiles, on torch's threads.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cpu/parallel.h"
#include "cpu/pipeline/rows.h"
#include "cpu/pipeline/scan.h"
#include "cpu/runs/kernels.h"
#include "cpu/simd/tile_kernels.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

// The most scratch that 64 elements take. See Note [Stash].
constexpr int kKeptBytesPerWord = 14;

int tile_size_for(const EncodeTask& task) {
  const int width = greater(task.width, width_of(task.selector.dtype));
  return clamped((32 << 10) / width, 4096, kMaxTileSize);
}

int words_of(const Tile& tile) { return static_cast<int>(ceil_div(tile.size, kWordBits)); }

int last_mark(const uint64_t* bits, int words) {
  int word = words - 1;
  while (bits[word] == 0) --word;
  return word * kWordBits + kWordBits - 1 - std::countl_zero(bits[word]);
}

// One thread's share of the mask step.
class Marker {
 public:
  Marker(const EncodeTask& task, StagedReader tested, StagedReader other, char* kept)
      : task_(task), tested_(tested), other_(other), kept_(kept) {}

  void mark(const Tile& tile, TileMarks& marks) {
    const char* elements = nullptr;
    const int count = mask(tile, elements);
    marks.count = count;
    marks.kept = kept_;
    marks.stashed = false;
    if (count == 0) return;

    const int words = words_of(tile);
    const int stash_bytes = (count * (task_.width + 2) + 7) / 8 * 8;
    if (count == tile.size || stash_bytes > words * kKeptBytesPerWord) {
      marks.last = static_cast<int16_t>(last_mark(bits_, words));
      if (count < tile.size) keep(bits_, words * sizeof(uint64_t));
      return;
    }
    if (task_.source != task_.tested) elements = read(other_, *task_.source, tile, tile.size);
    kernels_.compact(bits_, tile.size, count, positions_);
    if (elements == nullptr && count * 16 < tile.size) {
      rows_.pick(task_.width, positions_, count, kept_);
    } else {
      if (elements == nullptr) elements = read(tested_, *task_.tested, tile, tile.size);
      kernels_.scatter(elements, task_.width, tile.size, bits_, positions_, count, kept_);
    }
    std::memcpy(kept_ + int64_t{count} * task_.width, positions_, count * sizeof(uint16_t));
    kept_ += stash_bytes;
    marks.last = static_cast<int16_t>(positions_[count - 1]);
    marks.stashed = true;
  }

 private:
  const char* read(StagedReader& reader, const Operand& operand, const Tile& tile, int size) const {
    return reader.read(operand.view(task_.items, tile.item), tile.begin, size);
  }

  // Tests `size` elements. Sets `elements` if they had to be brought together for that.
  int test(const Tile& tile, int size, const char*& elements) {
    const Selector& selector = task_.selector;
    const ItemView view = task_.tested->view(task_.items, tile.item);
    if (task_.reference == nullptr && RowMasker::suits(*view.layout, width_of(selector.dtype))) {
      return rows_.mask(selector, constant_, view, tile.begin, size, bits_);
    }
    if (ends_runs(selector.predicate)) {
      elements = tested_.read(view, tile.begin, size + 1);
      return kernels_.mask(selector, constant_, elements, elements + task_.width, size, bits_);
    }
    elements = tested_.read(view, tile.begin, size);
    const char* reference =
        task_.reference != nullptr ? read(other_, *task_.reference, tile, size) : nullptr;
    return kernels_.mask(selector, constant_, elements, reference, size, bits_);
  }

  int mask(const Tile& tile, const char*& elements) {
    if (!ends_runs(task_.selector.predicate)) return test(tile, tile.size, elements);
    const int pairs = tile.ends_item ? tile.size - 1 : tile.size;
    bits_[pairs / kWordBits] = 0;
    const int count = test(tile, pairs, elements);
    if (!tile.ends_item) return count;
    bits_[pairs / kWordBits] |= uint64_t{1} << (pairs % kWordBits);
    return count + 1;
  }

  void keep(const void* data, size_t bytes) {
    std::memcpy(kept_, data, bytes);
    kept_ += bytes;
  }

  const TileKernels& kernels_ = tile_kernels();
  const EncodeTask& task_;
  const Bits128 constant_ = task_.selector.constant();
  StagedReader tested_;
  StagedReader other_;  // The reference, or the source beside a mask.
  RowMasker rows_;
  char* kept_;
  uint64_t bits_[kMaxTileSize / kWordBits + 2];
  uint16_t positions_[kMaxTileSize + kPositionSlack];
};

// One thread's share of compact and scatter.
class Emitter {
 public:
  Emitter(const EncodeTask& task, const EncodeOutput& output, StagedReader source)
      : task_(task), output_(output), source_(source) {}

  void emit(const Tile& tile, const TileMarks& marks) {
    const int count =
        static_cast<int>(lesser<int64_t>(marks.count, output_.capacity - marks.offset));
    char* values = static_cast<char*>(output_.values) + marks.offset * task_.width;
    char* steps = static_cast<char*>(output_.steps) + marks.offset * (output_.wide ? 8 : 4);
    const int bias = span_bias(task_.coding);

    const uint16_t* positions = positions_;
    if (marks.stashed) {
      std::memcpy(values, marks.kept, int64_t{count} * task_.width);
      std::memcpy(positions_, marks.kept + int64_t{marks.count} * task_.width,
                  count * sizeof(uint16_t));
    } else if (marks.count == tile.size) {
      std::memcpy(values, elements_of(tile), int64_t{count} * task_.width);
      positions = kEveryPosition.data();
    } else {
      const auto* bits = reinterpret_cast<const uint64_t*>(marks.kept);
      kernels_.compact(bits, tile.size, marks.count, positions_);
      kernels_.scatter(elements_of(tile), task_.width, tile.size, bits, positions_, count, values);
    }
    if (task_.source->bools) normalize_bools(values, count);
    kernels_.write_steps(positions, count, marks.previous, bias, output_.wide, steps);
  }

 private:
  static constexpr std::array<uint16_t, kMaxTileSize> kEveryPosition = [] {
    std::array<uint16_t, kMaxTileSize> positions{};
    for (int index = 0; index < kMaxTileSize; ++index) {
      positions[index] = static_cast<uint16_t>(index);
    }
    return positions;
  }();

  const char* elements_of(const Tile& tile) {
    return source_.read(task_.source->view(task_.items, tile.item), tile.begin, tile.size);
  }

  const TileKernels& kernels_ = tile_kernels();
  const EncodeTask& task_;
  const EncodeOutput& output_;
  StagedReader source_;
  uint16_t positions_[kMaxTileSize + kPositionSlack];
};

void zero_from(void* data, int64_t first, int64_t end, int width) {
  if (first < end) std::memset(static_cast<char*>(data) + first * width, 0, (end - first) * width);
}

}  // namespace

Marks CpuRunKernels::mark(Context& context, const EncodeTask& task, bool /*wait*/) const {
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(task.items, tile_size_for(task), table);
  auto* tiles = scratch<TileMarks>(context, tiling.tiles + 1);

  if (tiling.tiles > 0) {
    const int tested_width = width_of(task.selector.dtype);
    const int parts = static_cast<int>(
        lesser<int64_t>(parts_for(context, task.items.elements, tested_width), tiling.tiles));
    const Operand* other = task.source != task.tested ? task.source : task.reference;
    const StagingBuffers for_tested(context, task.tested, tested_width, tiling.tile_size + 1,
                                    parts);
    const StagingBuffers for_other(context, other, task.width, tiling.tile_size, parts);
    // Each thread packs what it keeps from the start of its share on, so the rest is not touched.
    char* kept = scratch<char>(context, tiling.words(kWordBits) * kKeptBytesPerWord + 8 * parts);

    for_each_share(context, tiling.tiles, parts, [&](int part, int64_t begin, int64_t end) {
      const int64_t share = tiling.first_word(tiling.tile(begin), kWordBits) * kKeptBytesPerWord;
      Marker marker(task, StagedReader(for_tested, part), StagedReader(for_other, part),
                    kept + (share / 8 + part) * 8);
      for (int64_t index = begin; index < end; ++index)
        marker.mark(tiling.tile(index), tiles[index]);
    });
  }
  return {tiles, scan_tiles(tiling, tiles), task.selector.threshold.load()};
}

void CpuRunKernels::emit(Context& context, const EncodeTask& task, const Marks& marks,
                         const EncodeOutput& output) const {
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(task.items, tile_size_for(task), table);
  const auto* tiles = static_cast<const TileMarks*>(marks.tiles);
  const int step_width = output.wide ? 8 : 4;

  // Shared by entries, not by tiles, as marks may crowd into a few of them.
  const int64_t written = lesser(marks.count, output.capacity);
  const int parts = parts_for(context, written, task.width + step_width);
  const StagingBuffers for_source(context, task.source, task.width, tiling.tile_size, parts);
  const auto tile_from = [&](int64_t entry) {
    return std::ranges::lower_bound(tiles, tiles + tiling.tiles, entry, {}, &TileMarks::offset) -
           tiles;
  };
  for_each_share(context, written, parts, [&](int part, int64_t begin, int64_t end) {
    Emitter emitter(task, output, StagedReader(for_source, part));
    // Last group first, while the mask step's last reads are still in the cache.
    constexpr int64_t kGroupTiles = 64;
    for (int64_t first = tile_from(begin), stop = tile_from(end); stop > first;
         stop -= kGroupTiles) {
      for (int64_t index = greater(first, stop - kGroupTiles); index < stop; ++index) {
        if (tiles[index].count > 0) emitter.emit(tiling.tile(index), tiles[index]);
      }
    }
  });

  zero_from(output.values, written, output.capacity, task.width);
  zero_from(output.steps, written, output.capacity, step_width);
  if (output.count != nullptr) *output.count = marks.count;
  for (int64_t item = 0; output.offsets != nullptr && item <= task.items.count; ++item) {
    output.offsets[item] = tiles[tiling.first_tile(item)].offset;
  }
}

}  // namespace rle::cpu
