// From steps to bounds, and from bounds to a label for each place.
#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/pages.h"
#include "cpu/runs/index.h"
#include "cpu/segments/kernels.h"

namespace rle::cpu {
namespace {

// Lists the bounds of steps that should lead from `start` to `limit`. Returns false if they do not,
// or if a step is negative or huge. Their bounds must then be listed again.
template <class Step>
bool list_bounds(const Step* steps, int size, int bias, int64_t start, int64_t limit,
                 const Bounds bounds, int64_t first) {
  uint64_t end = start;
  uint64_t bits = 0;
  for (int index = 0; index < size; ++index) {
    const auto step = static_cast<uint64_t>(int64_t{steps[index]});
    const uint64_t begin = bias > 0 ? end + step : end;
    bits |= step;
    end += step + bias;
    if (bounds.begins != nullptr) bounds.begins[first + index] = static_cast<int64_t>(begin);
    bounds.ends[first + index] = static_cast<int64_t>(end);
  }
  return std::cmp_equal(end, limit) && bits < kInt64Max / kEntryTileSize;
}

// Takes whole tiles. The bounds agree with the index even if the steps have changed since; see
// Note [Raced inputs]. The bounder is passed by value, so that its own stores cannot alias it.
void bound_entries(const Bounder bounder, const EntryIndex& index, int64_t entry, int64_t end) {
  EntryReader reader(bounder.entries, index);
  const Coding coding = bounder.entries.coding;
  int64_t start = reader.start_of(entry);
  for (int64_t item = bounder.owner(entry); entry < end; ++item) {
    const Bounder::Item item_info = bounder.item(item);
    const int64_t item_end = bounder.entries.first_entry(item + 1);
    const int64_t stop = item + 1 < bounder.items.count ? min_of(item_end, end) : end;
    const int64_t reach =
        bounder.item_starts != nullptr ? bounder.item_starts[item + 1] : index.validation.total;
    const bool fits =
        start >= item_info.start && reach < kInt64Max && reach - item_info.start <= item_info.size;
    while (entry < stop) {
      const EntrySpan span = reader.steps(entry, stop);
      const int64_t tile_end = (&reader.tile_of(entry))[1].start;
      const int64_t limit = max_of(start, entry + span.size == item_end ? reach : tile_end);
      with_steps(span, [&](const auto* steps) {
        const int64_t shift = item_info.origin - item_info.start;
        if (fits && limit <= reach && bounder.ranks == nullptr &&  // Nothing needs clamping.
            list_bounds(steps, span.size, span_bias(coding), start + shift, limit + shift,
                        bounder.bounds, entry))
          return;
        for (int step = 0; step < span.size; ++step) {
          const bool fills = coding == Coding::kRuns && step == span.size - 1;
          const int64_t next =
              fills ? limit : start + min_of(span_of(steps[step], coding), limit - start);
          bounder.set(item_info, entry + step, std::exchange(start, next), next);
        }
      });
      start = limit;
      entry += span.size;
    }
  }
}

// Short runs store this many labels whatever their length, which spares a mispredicted branch.
constexpr int kShortRun = 8;

template <int kIncrement>
void label_places(const Labelling labelling, int64_t place, int64_t end) {
  const Bounds& bounds = labelling.bounds;
  int64_t* out = labelling.labels + (place - labelling.first);
  for (int64_t entry = bounds.ending_after(place, 0, bounds.count);
       entry < bounds.count && place < end; ++entry) {
    const int64_t begin = clamped(bounds.begins[entry], place, end);
    out = std::fill_n(out, begin - place, 0);
    place = clamped(bounds.ends[entry], begin, end);
    if (place == begin) continue;
    const int64_t label = labelling.label(entry, begin);
    int64_t done = 0;
    for (; done < place - begin && begin + done + kShortRun <= end; done += kShortRun) {
      for (int lane = 0; lane < kShortRun; ++lane) {
        out[done + lane] = label + (done + lane) * kIncrement;
      }
    }
    for (; done < place - begin; ++done) out[done] = label + done * kIncrement;
    out += place - begin;
  }
  std::fill_n(out, end - place, 0);
}

}  // namespace

void CpuSegmentKernels::bound(Context& context, const EntryIndex& index,
                              const Bounder& bounder) const {
  const int64_t owned = bounder.owned();
  parallel_for(context, ceil_div(owned, kEntryTileSize), parts_for(context, owned, 24),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 bound_entries(bounder, index, begin * kEntryTileSize,
                               min_of(end * kEntryTileSize, owned));
               });
  for (int64_t entry = owned; entry < bounder.bounds.count; ++entry) bounder.set_padding(entry);
}

void CpuSegmentKernels::label(Context& context, const Labelling& labelling) const {
  constexpr int64_t kWidth = sizeof(int64_t);
  constexpr int64_t kBatch = FreshPages::kBatchBytes / kWidth;
  const FreshPages pages(context, labelling.labels, labelling.count * kWidth);
  const auto label_batch =
      labelling.kind == Labelling::Kind::kPosition ? label_places<1> : label_places<0>;
  parallel_for(context, labelling.count, parts_for(context, labelling.count, kWidth),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 for (; begin < end; begin += kBatch) {
                   const int64_t size = min_of(kBatch, end - begin);
                   pages.map(reinterpret_cast<char*>(labelling.labels + begin), size * kWidth);
                   label_batch(labelling, labelling.first + begin, labelling.first + begin + size);
                 }
               });
}

}  // namespace rle::cpu
