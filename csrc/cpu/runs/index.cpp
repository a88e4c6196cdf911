#include "cpu/runs/index.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cpu/parallel.h"
#include "cpu/runs/kernels.h"

namespace rle::cpu {
namespace {

bool is_packed(const Column& column, Dtype dtype) {
  return column.dtype == dtype && column.stride == 1;
}

bool has_codes(const Entries& entries) { return entries.longs.column.data != nullptr; }

// Leaves the long steps out of the total, and counts them in `first_long`.
template <class Code>
EntryTile sum_codes(const Code* codes, int size, int bias) {
  constexpr auto kEscape = static_cast<Code>(escape_of(sizeof(Code)));
  std::conditional_t<(sizeof(Code) < 4), uint32_t, uint64_t> sum = 0;
  uint16_t escapes = 0;
  Code least = kEscape;
  for (int index = 0; index < size; ++index) {
    sum += codes[index];
    escapes += codes[index] == kEscape;
    least = min_of(least, codes[index]);
  }
  const int64_t total = static_cast<int64_t>(sum) + int64_t{bias} * size;
  return {total - int64_t{escapes} * kEscape, total == size && int64_t{least} == 1 - bias, 0,
          escapes};
}

// The tile's own total goes in `start`.
EntryTile sum_tile(const Entries& entries, int64_t first, int size) {
  const int bias = span_bias(entries.coding);
  if (has_codes(entries)) {
    return with_codes(entries, first,
                      [=](const auto* codes) { return sum_codes(codes, size, bias); });
  }
  if (is_packed(entries.steps, Dtype::kInt32)) {
    const StepSum sum = tile_kernels().sum_steps(&entries.steps.at<int32_t>(first), size);
    const int64_t total = sum.total + int64_t{bias} * size;
    if (sum.least >= 0) return {total, total == size && sum.least == 1 - bias, 0};
  }
  int64_t total = 0;
  int64_t least = kInt64Max;
  for (int64_t entry = first; entry < first + size; ++entry) {
    const int64_t step = entries.steps.integer(entry);
    total = saturating_add(total, span_of(step, entries.coding));
    least = min_of(least, step);
  }
  return {total, total == size && least == 1 - bias,
          static_cast<int>(clamped<int64_t>(least, -2, 0))};
}

int64_t first_negative(const Entries& entries, int64_t tile) {
  int64_t entry = tile * kEntryTileSize;
  const int64_t last = entries.live() - 1;
  while (entry < last && entries.steps.integer(entry) >= empty_step(entries.coding)) ++entry;
  return entry;
}

const int64_t* locate_items(Context& context, const Entries& entries, const EntryIndex& index,
                            int64_t items) {
  auto* starts = scratch<int64_t>(context, items + 1);
  const int parts = parts_for(context, items + 1, kEntryTileSize);
  parallel_for(context, items + 1, parts, [&](int /*part*/, int64_t begin, int64_t end) {
    EntryReader reader(entries, index);
    for (int64_t item = begin; item < end; ++item) {
      starts[item] = reader.start_of(entries.first_entry(item));
    }
  });
  return starts;
}

void validate_items(const Entries& entries, const Items& items, EntryIndex& index) {
  Validation& validation = index.validation;
  const bool batched = entries.offsets.data != nullptr;
  // Backwards, so that the first fault is the one that stays.
  for (int64_t item = items.count; item >= 0; --item) {
    if (batched && !offset_fits(entries, items.count, item)) validation.bad_offset = item;
    if (item == items.count) continue;
    const int64_t span =
        batched ? index.item_starts[item + 1] - index.item_starts[item] : validation.total;
    if (!span_fits(entries.coding, span, items, item)) {
      validation.bad_item = item;
      validation.bad_item_span = span;
    }
  }
}

}  // namespace

Column copy_of(Context& context, const Column& integers, int64_t size) {
  if (integers.data == nullptr) return integers;
  auto* copy = scratch<int64_t>(context, size);
  for (int64_t index = 0; index < size; ++index) copy[index] = integers.integer(index);
  return {reinterpret_cast<char*>(copy)};
}

template <class Step>
void EntryReader::widen_codes(int64_t tile, int size) {
  Step* steps = reinterpret_cast<Step*>(steps_);
  with_codes(entries_, tile * kEntryTileSize, [&](const auto* codes) {
    std::copy_n(codes, size, steps);
    int64_t next_long = tiles_[tile].first_long;
    if (tiles_[tile + 1].first_long == next_long) return;
    uint16_t escapes[kEntryTileSize + kPositionSlack];
    for (const int index : list_escapes(codes, size, escapes)) {
      steps[index] = static_cast<Step>(max_of<int64_t>(entries_.longs[next_long++], 0));
    }
  });
}

EntrySpan EntryReader::steps(int64_t first, int64_t end) {
  const int64_t tile = first / kEntryTileSize;
  const int64_t tile_begin = tile * kEntryTileSize;
  const int size = static_cast<int>(min_of(end, tile_begin + kEntryTileSize) - first);
  const Column& steps = entries_.steps;
  if (tiles_[tile].least == 0) {
    if (is_packed(steps, Dtype::kInt32)) return {nullptr, &steps.at<int32_t>(first), false, size};
    if (is_packed(steps, Dtype::kInt64)) return {nullptr, &steps.at<int64_t>(first), true, size};
  }
  const bool wide = !has_codes(entries_) || tiles_[tile + 1].start - tiles_[tile].start > INT32_MAX;
  if (steps_tile_ != tile) {
    steps_tile_ = tile;
    const auto tile_entries =
        static_cast<int>(min_of<int64_t>(kEntryTileSize, entries_.capacity - tile_begin));
    if (!wide) {
      widen_codes<int32_t>(tile, tile_entries);
    } else if (has_codes(entries_)) {
      widen_codes<int64_t>(tile, tile_entries);
    } else {
      for (int index = 0; index < tile_entries; ++index) {
        steps_[index] =
            max_of<int64_t>(steps.integer(tile_begin + index), empty_step(entries_.coding));
      }
    }
  }
  return {nullptr, reinterpret_cast<char*>(steps_) + (first - tile_begin) * (wide ? 8 : 4), wide,
          size};
}

EntrySpan EntryReader::steps_and_values(int64_t first, int64_t end) {
  EntrySpan span = steps(first, end);
  const Column& values = entries_.values;
  span.values = with_width(width_of(values.dtype), [&]<class T>() -> const void* {
    if (values.stride == 1) return &values.at<T>(first);
    const int64_t tile = first / kEntryTileSize;
    const int64_t tile_begin = tile * kEntryTileSize;
    T* packed = reinterpret_cast<T*>(values_);
    if (values_tile_ != tile) {
      values_tile_ = tile;
      const int64_t tile_entries = min_of<int64_t>(kEntryTileSize, entries_.capacity - tile_begin);
      for (int64_t index = 0; index < tile_entries; ++index)
        packed[index] = values.at<T>(tile_begin + index);
    }
    return packed + (first - tile_begin);
  });
  return span;
}

int64_t EntryReader::start_of(int64_t entry) {
  const EntryTile* tile = &tile_of(entry);
  if (entry % kEntryTileSize == 0) return tile->start;
  if (entry == entries_.live()) return tile[1].start;
  const EntrySpan span = steps(entry - entry % kEntryTileSize, entry);
  int64_t within = 0;
  if (span.wide) {
    for (const int64_t step : std::span(static_cast<const int64_t*>(span.steps), span.size))
      within = saturating_add(within, span_of(step, entries_.coding));
  } else {
    within = tile_kernels().sum_steps(static_cast<const int32_t*>(span.steps), span.size).total +
             int64_t{span_bias(entries_.coding)} * span.size;
  }
  return min_of(saturating_add(tile->start, within), tile[1].start);
}

EntryReader::Cursor EntryReader::seek(const EntryIndex& index, int64_t item, int64_t begin) {
  const int64_t first = entries_.first_entry(item);
  const int64_t end = entries_.first_entry(item + 1);
  if (begin == 0 || first >= end) return {first, end, 0};

  const int64_t origin = item_start(index, item);
  const int64_t target = saturating_add(origin, begin);
  const int64_t tile = last_at_most(first / kEntryTileSize, ceil_div(end, kEntryTileSize), target,
                                    [&](int64_t i) { return tiles_[i].start; });
  int64_t entry = max_of(first, tile * kEntryTileSize);
  int64_t ahead = target - (entry == first ? origin : tiles_[tile].start);
  for (bool found = false; !found && entry < end;) {
    const EntrySpan stretch = steps(entry, end);
    found = with_steps(stretch, [&](const auto* steps) {
      for (int step = 0; step < stretch.size; ++step, ++entry) {
        const int64_t span = span_of(steps[step], entries_.coding);
        if (span > ahead) return true;
        ahead -= span;
      }
      return false;
    });
  }
  return {entry, end, ahead};
}

EntryIndex CpuRunKernels::index(Context& context, Entries& entries, const Items& items,
                                bool check) const {
  entries.count = copy_of(context, entries.count, 1);
  entries.offsets = copy_of(context, entries.offsets, items.count + 1);
  const int64_t live = entries.live();
  const int64_t tile_count = ceil_div(live, kEntryTileSize);
  auto* tiles = scratch<EntryTile>(context, tile_count + 1);
  const int parts = parts_for(context, live, width_of(entries.steps.dtype));
  const auto sum_tiles = [&](int /*part*/, int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t first = tile * kEntryTileSize;
      const auto size = static_cast<int>(min_of<int64_t>(kEntryTileSize, live - first));
      tiles[tile] = sum_tile(entries, first, size);
    }
  };
  parallel_for(context, tile_count, parts, sum_tiles, Order::kBackward);

  EntryIndex index{tiles, nullptr, {}};
  Validation& validation = index.validation;
  int64_t longs = 0;
  for (int64_t tile = 0; tile < tile_count; ++tile) {
    const int64_t span = std::exchange(tiles[tile].start, validation.total);
    validation.total = saturating_add(validation.total, span);
    for (int64_t left = std::exchange(tiles[tile].first_long, longs); left > 0; --left) {
      validation.total =
          saturating_add(validation.total, max_of<int64_t>(entries.longs[longs++], 0));
    }
    validation.has_empty_gaps |= tiles[tile].least < 0;
    if (tiles[tile].least < empty_step(entries.coding) && validation.negative_entry == kNowhere) {
      validation.negative_entry = first_negative(entries, tile);
    }
  }
  tiles[tile_count] = {validation.total, false, 0, longs};
  if (longs != entries.longs.count) validation.negative_entry = 0;
  validation.count = entries.given_count();

  if (entries.offsets.data != nullptr) {
    index.item_starts = locate_items(context, entries, index, items.count);
  }
  if (check) validate_items(entries, items, index);
  return index;
}

}  // namespace rle::cpu
