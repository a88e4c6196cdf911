// From steps to bounds, and from bounds to a label for each place.
#include <algorithm>
#include <numeric>

#include "cpu/pages.h"
#include "cpu/runs/index.h"
#include "cpu/segments/kernels.h"

namespace rle::cpu {
namespace {

// Returns the last end.
template <class Step>
int64_t list_bounds(const Step* steps, int size, int bias, int64_t end, const Bounds bounds,
                    int64_t first) {
  for (int step = 0; step < size; ++step) {
    const int64_t start = end;
    end += int64_t{steps[step]} + bias;
    if (bounds.begins != nullptr) bounds.begins[first + step] = bias > 0 ? end - 1 : start;
    bounds.ends[first + step] = end;
  }
  return end;
}

// By value, so that its own stores cannot alias it.
void bound_entries(const Bounder bounder, const EntryIndex& index, int64_t entry, int64_t end) {
  EntryReader reader(bounder.entries, index);
  const int bias = span_bias(bounder.entries.coding);
  int64_t start = reader.start_of(entry);
  for (int64_t item = bounder.owner(entry); entry < end; ++item) {
    const Bounder::Item own = bounder.item(item);
    const int64_t stop =
        item + 1 < bounder.items.count ? lesser(bounder.entries.first_entry(item + 1), end) : end;
    const int64_t reach =
        bounder.item_starts != nullptr ? bounder.item_starts[item + 1] : index.validation.total;
    const bool fits = start >= own.start && reach < kInt64Max && reach - own.start <= own.size;
    while (entry < stop) {
      const EntrySpan span = reader.steps(entry, stop);
      with_steps(span, [&](const auto* steps) {
        if (fits && bounder.ranks == nullptr) {  // Nothing needs clamping.
          const int64_t shift = own.origin - own.start;
          start = list_bounds(steps, span.size, bias, start + shift, bounder.bounds, entry) - shift;
          return;
        }
        for (int step = 0; step < span.size; ++step) {
          const int64_t next = saturating_add(start, saturating_add(steps[step], bias));
          bounder.set(own, entry + step, start, next);
          start = next;
        }
      });
      entry += span.size;
    }
  }
}

// Short runs store this many labels whatever their length, which spares a mispredicted branch.
constexpr int kShortRun = 8;

template <int kIncrement>
void label_places(const Labelling own, int64_t place, int64_t end) {
  const Bounds& bounds = own.bounds;
  int64_t* out = own.labels + (place - own.first);
  for (int64_t entry = bounds.ending_after(place, 0, bounds.count);
       entry < bounds.count && place < end; ++entry) {
    const int64_t begin = clamped(bounds.begins[entry], place, end);
    out = std::fill_n(out, begin - place, 0);
    place = clamped(bounds.ends[entry], begin, end);
    if (place == begin) continue;
    const int64_t label = own.label(entry, begin);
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
  parallel_for(
      context, owned, parts_for(context, owned, 24),
      [&](int /*part*/, int64_t begin, int64_t end) { bound_entries(bounder, index, begin, end); });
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
                   const int64_t size = lesser(kBatch, end - begin);
                   pages.map(reinterpret_cast<char*>(labelling.labels + begin), size * kWidth);
                   label_batch(labelling, labelling.first + begin, labelling.first + begin + size);
                 }
               });
}

}  // namespace rle::cpu
