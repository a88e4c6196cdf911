// Encodes value runs and sparse runs.
#include <algorithm>
#include <cstring>

#include "cpu/pages.h"
#include "cpu/pipeline/emitter.h"
#include "cpu/pipeline/marker.h"
#include "cpu/runs/index.h"
#include "cpu/runs/kernels.h"

namespace rle::cpu {
namespace {

int tile_size_for(const EncodeTask& task) {
  const int width = max_of(task.width, width_of(task.selector.dtype));
  return clamped((32 << 10) / width, 4096, kMaxTileSize);
}

// `number` must be 0 or -1, whose bytes are all alike.
void fill_from(void* data, int64_t first, int64_t end, int width, int number) {
  if (first < end)
    std::memset(static_cast<char*>(data) + first * width, number, (end - first) * width);
}

RaggedFaults place_items(Context& context, RaggedTables tables) {
  tables.given.offsets = copy_of(context, tables.given.offsets, tables.given.items + 1);
  RaggedProgress progress;
  for (int64_t item = 0; item < tables.given.items; ++item) {
    progress = progress.then(tables.read(item));
    tables.write(item, progress);
  }
  return progress.faults;
}

}  // namespace

Marks CpuRunKernels::mark(Context& context, const EncodeTask& task, bool /*wait*/) const {
  const RaggedFaults faults =
      task.ragged != nullptr ? place_items(context, *task.ragged) : RaggedFaults{};
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(task.items, tile_size_for(task), table);
  TileMarks* tiles =
      mark_tiles(context, task, tiling,
                 [](Marker& marker, int64_t /*index*/, const Tile& tile, TileMarks& marks) {
                   marker.keep(tile, marker.bits(), marker.mask(tile), marks);
                 });
  return {tiles, scan_tiles(tiling, tiles), task.selector.threshold.load(), faults};
}

void CpuRunKernels::emit(Context& context, const EncodeTask& task, const Marks& marks,
                         const EncodeOutput& output) const {
  std::vector<int64_t> table;
  const Tiling tiling = make_tiling(task.items, tile_size_for(task), table);
  const auto* tiles = static_cast<const TileMarks*>(marks.tiles);
  const TileKernels& kernels = tile_kernels();
  const int step_width = output.wide ? 8 : 4;
  const int value_width = task.numbers ? 8 : task.width;

  // Threads share the work by entries and not by tiles, since marks may crowd into a few tiles.
  const int64_t written = min_of(marks.count, output.capacity);
  const int parts = parts_for(context, written, value_width + step_width);
  const StagingBuffers for_source(context, task.source, task.width, tiling.tile_size, parts);
  const auto tile_from = [&](int64_t entry) {
    return std::ranges::lower_bound(tiles, tiles + tiling.tiles, entry, {}, &TileMarks::offset) -
           tiles;
  };
  auto* const values = static_cast<char*>(output.values);
  auto* const steps = static_cast<char*>(output.steps);
  const FreshPages value_pages(context, values, written * value_width);
  const FreshPages step_pages(context, steps, written * step_width);

  const auto emit_tiles = [&](Emitter& emitter, int64_t begin, int64_t end) {
    const int64_t first = tiles[begin].offset;
    const int64_t entries = min_of(tiles[end].offset, written) - first;
    value_pages.map(values + first * value_width, entries * value_width);
    step_pages.map(steps + first * step_width, entries * step_width);
    visit_tiles(tiling, begin, end, [&](int64_t index, const Tile& tile) {
      const TileMarks& tile_marks = tiles[index];
      if (tile_marks.count == 0) return;
      const auto count =
          static_cast<int>(min_of<int64_t>(tile_marks.count, written - tile_marks.offset));
      char* tile_values = values + tile_marks.offset * value_width;
      // If the task wants numbers, they then overwrite the values that are copied here.
      emitter.emit(tile, tile_marks, count, tile_values, [&](const uint16_t* positions) {
        kernels.write_steps(positions, count, tile_marks.previous, span_bias(task.coding),
                            output.wide, steps + tile_marks.offset * step_width);
        if (!task.numbers) return;
        const int64_t number = task.items.start(tile.item) + tile.begin + 1;
        std::transform(positions, positions + count, reinterpret_cast<int64_t*>(tile_values),
                       [number](int position) { return number + position; });
      });
    });
  };
  // The last batch goes first, while the mask step's last reads are still in the cache.
  const int64_t batch = 2 * FreshPages::kBatchBytes / (value_width + step_width);
  const auto start_part = [&](int part) {
    return [&, emitter = Emitter(task, StagedReader(for_source, part))](int64_t begin,
                                                                        int64_t end) mutable {
      for (; end > begin; end -= batch) {
        emit_tiles(emitter, tile_from(max_of(begin, end - batch)), tile_from(end));
      }
    };
  };
  for_each_piece(context, written, parts, start_part, Order::kBackward);

  fill_from(output.values, written, output.capacity, value_width, 0);
  fill_from(output.steps, written, output.capacity, step_width, empty_step(task.coding));
  if (output.count != nullptr) *output.count = marks.count;
  for (int64_t item = 0; output.offsets != nullptr && item <= task.items.count; ++item) {
    output.offsets[item] = tiles[tiling.first_tile(item)].offset;
  }
}

}  // namespace rle::cpu
