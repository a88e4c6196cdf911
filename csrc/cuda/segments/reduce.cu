// Reduces the slices of each run. See Note [Partial results] in core/segments/reduction.h.
#include "cuda/segments/kernels.h"
#include "cuda/segments/reduce_numbers.h"
#include "cuda/segments/units.h"

namespace rle::cuda {
namespace {

using ReducePass = ReductionPass<8>;

// A thread combines at most this many slices as Number.
constexpr int kNarrowSlices = 32;

// Neighbouring floats that one load brings.
template <class Stored>
struct alignas(Vector) Group {
  static constexpr int kUnits = kLanes<Stored>;

  Stored units[kUnits];
};

// What one load brings, and the numbers in it.
template <class Reducer, int kUnits>
struct Loaded {
  using Type = Group<typename Reducer::Stored>;

  RLE_DEVICE static Type load(const Reducer& /*reducer*/, const char* data, int64_t place) {
    return load_unit(
        reinterpret_cast<const Type*>(data + place * sizeof(typename Reducer::Stored)));
  }
  RLE_DEVICE static auto number(const Reducer& reducer, const Type& group, int unit) {
    return reducer.number_of(group.units[unit]);
  }
};

template <class Reducer>
struct Loaded<Reducer, 1> {
  using Type = typename Reducer::Number;

  RLE_DEVICE static Type load(const Reducer& reducer, const char* data, int64_t place) {
    return reducer.load(data, place);
  }
  RLE_DEVICE static Type number(const Reducer& /*reducer*/, Type loaded, int /*unit*/) {
    return loaded;
  }
};

// A thread takes kUnits neighbouring units of a chunk or of an entry. A kUnits above 1 needs a call
// that is_plain, and lines that are made of aligned groups. 2^`share_bits` lanes take the same
// units, and take their slices in turn.
template <class Reducer, int kUnits>
struct ReduceKernel {
  using Shared = NoShared;
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;
  using Index = typename UnitOrder<(kUnits > 1)>::Index;
  static constexpr bool kPlain = kUnits > 1;
  static constexpr int kResidentThreads = tuning::resident_threads(false, kUnits > 4 ? 80 : 64);

  ReducePass pass;
  Reducer reducer;
  UnitOrder<kPlain> order;
  UnitPlaces<kPlain> sources;
  UnitPlaces<kPlain> targets;
  Wide* partials;
  int share_bits;

  RLE_DEVICE void operator()(Shared& /*shared*/, int warp) const {
    const int lanes = kWarpThreads >> share_bits;
    const int share = lane_index() >> (5 - share_bits);
    const Index index = static_cast<Index>(warp) * lanes + (lane_index() & (lanes - 1));
    const auto task = order[min_of<Index>(index, order.total - 1)];
    const auto first = task.unit * kUnits;
    const Slices& from = pass.reduction.from;
    const Slices& to = pass.reduction.to;
    const ReducePass::Range range = pass.range(task.slice);
    const bool has_result = index < order.total && (range.needed || pass.last);
    if (ballot(has_result) == 0) return;

    const int64_t offset = sources.offset(from, first);
    Wide totals[kUnits];
    RLE_UNROLL
    for (Wide& total : totals) total = reducer.identity();
    pass.walk({range.begin, has_result ? range.end : range.begin, true},
              [&](int64_t begin, int64_t end, bool of_chunks) {
                const int count = ((static_cast<int>(end - begin) - share - 1) >> share_bits) + 1;
                begin += share;
                if (of_chunks)
                  return fold_chunks(partials + begin * from.size + first, count, totals);
                fold_slices(begin * from.stride + offset, count, totals);
              });
    RLE_NO_UNROLL
    for (int apart = lanes; apart < kWarpThreads; apart *= 2) {
      RLE_UNROLL
      for (Wide& total : totals)
        total = Reducer::combine(total, shuffle(total, lane_index() + apart));
    }
    if (!has_result || share > 0) return;

    if (!pass.last) {
      Wide* stored = partials + (pass.first_chunk(pass.level) + task.slice) * from.size + first;
      RLE_UNROLL
      for (int unit = 0; unit < kUnits; ++unit) stored[unit] = totals[unit];
      return;
    }
    const int64_t out = task.slice * to.stride + targets.offset(to, first);
    RLE_UNROLL
    for (int unit = 0; unit < kUnits; ++unit) {
      const int64_t slices = range.end - range.begin;
      if (!range.needed) {
        reducer.store_zero(to.data, out + unit);
      } else if (slices <= ReducePass::kChunk) {  // Dividing doubles takes many instructions.
        reducer.store(to.data, out + unit, static_cast<Number>(totals[unit]), slices);
      } else {
        reducer.store(to.data, out + unit, totals[unit], slices);
      }
    }
  }

  RLE_DEVICE void fold_chunks(const Wide* chunk, int count, Wide* totals) const {
    for (; count > 0; --count, chunk += pass.reduction.from.size << share_bits) {
      RLE_UNROLL
      for (int unit = 0; unit < kUnits; ++unit)
        totals[unit] = Reducer::combine(totals[unit], chunk[unit]);
    }
  }

  RLE_DEVICE void fold_slices(int64_t place, int count, Wide* totals) const {
    constexpr int kLoads = kUnits > 1 || std::is_integral_v<Number> ? 4 : 32 / sizeof(Number);
    const Slices& from = pass.reduction.from;
    const int64_t stride = from.stride * (1 << share_bits);
    RLE_NO_UNROLL
    while (count > 0) {
      Number narrow[kUnits];
      RLE_UNROLL
      for (Number& number : narrow) number = reducer.identity();
      RLE_NO_UNROLL
      for (const int stop = max_of(count - kNarrowSlices, 0); count > stop; count -= kLoads) {
        // Past the end, the last slice is loaded again and left out.
        typename Loaded<Reducer, kUnits>::Type loaded[kLoads];
        RLE_UNROLL
        for (int load = 0; load < kLoads; ++load) {
          loaded[load] = Loaded<Reducer, kUnits>::load(reducer, from.data, place);
          place += load + 1 < count ? stride : 0;
        }
        RLE_UNROLL
        for (int load = 0; load < kLoads; ++load) {
          RLE_UNROLL
          for (int unit = 0; unit < kUnits && load < count; ++unit) {
            narrow[unit] = Reducer::combine(
                narrow[unit], Loaded<Reducer, kUnits>::number(reducer, loaded[load], unit));
          }
        }
      }
      RLE_UNROLL
      for (int unit = 0; unit < kUnits; ++unit)
        totals[unit] = Reducer::combine(totals[unit], Wide{narrow[unit]});
    }
  }
};

// Lanes share the units of long runs while there are too few units to fill a device. This changes
// the order of the additions, so it depends on the sizes alone.
int share_bits_for(int64_t units, int64_t slices_each) {
  int bits = 0;
  while (bits < 3 && units << bits < 1 << 17 && slices_each >> bits >= 8) ++bits;
  return bits;
}

template <class Reducer, int kUnits>
void launch_passes(Context& context, const Reduction& reduction, Reducer reducer) {
  constexpr bool kPlain = kUnits > 1;
  const Slices& from = reduction.from;
  auto* partials = scratch<typename Reducer::Wide>(context, ReducePass::partials(reduction));
  ReducePass::for_each(reduction, [&](const ReducePass& pass) {
    const auto order = UnitOrder<kPlain>::of(pass.tasks(), from.size / kUnits,
                                             line_length(from, reduction.to) / kUnits);
    const int share_bits =
        share_bits_for(order.total, pass.last ? from.count / pass.tasks() : ReducePass::kChunk);
    for_each_warp(
        context, ceil_div(order.total, kWarpThreads >> share_bits),
        ReduceKernel<Reducer, kUnits>{pass, reducer, order, UnitPlaces<kPlain>::of(from),
                                      UnitPlaces<kPlain>::of(reduction.to), partials, share_bits});
  });
}

bool has_groups(const Reduction& reduction, int units) {
  Slices from = reduction.from;
  widen_units({&from});
  const Slices& to = reduction.to;
  return from.width >= units * reduction.from.width && to.layout.strides[0] == 1 &&
         line_length(reduction.from, to) % units == 0 &&
         is_plain(max_of(from.count / ReducePass::kChunk, to.count), reduction.from, to);
}

}  // namespace

void CudaSegmentKernels::reduce(Context& context, const Reduction& reduction) const {
  with_reducer(reduction, [&]<class Reducer>(Reducer reducer) {
    if (reduction.from.size == 1 && suits_warp_search(reduction.bounds))
      return reduce_numbers(context, reduction, reducer);
    if constexpr (requires { typename Reducer::Stored; }) {
      constexpr int kUnits = Group<typename Reducer::Stored>::kUnits;
      if (has_groups(reduction, kUnits))
        return launch_passes<Reducer, kUnits>(context, reduction, reducer);
    }
    launch_passes<Reducer, 1>(context, reduction, reducer);
  });
}

}  // namespace rle::cuda
