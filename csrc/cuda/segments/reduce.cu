// Reduces the slices of each run. See Note [Partial results] in core/segments/reduction.h.
#include "cuda/segments/kernels.h"
#include "cuda/segments/units.h"

namespace rle::cuda {
namespace {

using ReducePass = ReductionPass<5>;

// Neighbouring floats that one load brings.
template <class Stored>
struct alignas(lesser<int>(4 * sizeof(Stored), sizeof(Vector))) Group {
  static constexpr int kUnits = lesser<int>(4, sizeof(Vector) / sizeof(Stored));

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
  RLE_DEVICE static Type number(const Reducer& /*reducer*/, Type own, int /*unit*/) { return own; }
};

// A thread takes kUnits neighbouring units of a chunk or of an entry. More than one need a plain
// call, and lines that are made of aligned groups.
template <class Reducer, int kUnits>
struct ReduceKernel {
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;
  static constexpr bool kPlain = kUnits > 1;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 64);

  ReducePass pass;
  Reducer reducer;
  UnitOrder<kPlain> order;
  UnitPlaces<kPlain> sources;
  UnitPlaces<kPlain> targets;
  Wide* partials;

  RLE_DEVICE void operator()(int64_t index) const {
    const auto own = order[static_cast<typename UnitOrder<kPlain>::Index>(index)];
    const auto first = own.unit * kUnits;
    const Slices& from = pass.reduction.from;
    const Slices& to = pass.reduction.to;
    const ReducePass::Range range = pass.range(own.slice);
    if (!range.needed && !pass.last) return;

    const int64_t offset = sources.offset(from, first);
    Wide totals[kUnits];
    RLE_UNROLL
    for (Wide& total : totals) total = reducer.identity();
    pass.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      const auto count = static_cast<int>(end - begin);
      if (of_chunks) return fold_chunks(partials + begin * from.size + first, count, totals);
      fold_slices(begin * from.stride + offset, count, totals);
    });

    if (!pass.last) {
      Wide* stored = partials + (pass.first_chunk(pass.level) + own.slice) * from.size + first;
      RLE_UNROLL
      for (int unit = 0; unit < kUnits; ++unit) stored[unit] = totals[unit];
      return;
    }
    const int64_t out = own.slice * to.stride + targets.offset(to, first);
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

  RLE_DEVICE void fold_chunks(const Wide* own, int count, Wide* totals) const {
    for (; count > 0; --count, own += pass.reduction.from.size) {
      RLE_UNROLL
      for (int unit = 0; unit < kUnits; ++unit)
        totals[unit] = Reducer::combine(totals[unit], own[unit]);
    }
  }

  RLE_DEVICE void fold_slices(int64_t place, int count, Wide* totals) const {
    constexpr int kLoads = kUnits > 1 ? 4 : 32 / sizeof(Number);
    const Slices& from = pass.reduction.from;
    Number narrow[kUnits];
    RLE_UNROLL
    for (Number& number : narrow) number = reducer.identity();
    RLE_NO_UNROLL
    for (; count > 0; count -= kLoads) {
      // Past the end, the last slice is loaded again and left out.
      typename Loaded<Reducer, kUnits>::Type loaded[kLoads];
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        loaded[load] = Loaded<Reducer, kUnits>::load(reducer, from.data, place);
        place += load + 1 < count ? from.stride : 0;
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
};

template <class Reducer, int kUnits>
void launch_passes(Context& context, const Reduction& reduction, Reducer reducer) {
  constexpr bool kPlain = kUnits > 1;
  const Slices& from = reduction.from;
  auto* partials = scratch<typename Reducer::Wide>(context, ReducePass::partials(reduction));
  ReducePass::for_each(reduction, [&](const ReducePass& pass) {
    const auto order = UnitOrder<kPlain>::of(pass.tasks(), from.size / kUnits,
                                             line_length(from, reduction.to) / kUnits);
    for_each_index(context, order.total,
                   ReduceKernel<Reducer, kUnits>{pass, reducer, order, UnitPlaces<kPlain>::of(from),
                                                 UnitPlaces<kPlain>::of(reduction.to), partials});
  });
}

bool has_groups(const Reduction& reduction, int units) {
  Slices from = reduction.from;
  widen_units({&from});
  const Slices& to = reduction.to;
  return from.width >= units * reduction.from.width && to.layout.strides[0] == 1 &&
         line_length(reduction.from, to) % units == 0 &&
         is_plain(greater(from.count / ReducePass::kChunk, to.count), reduction.from, to);
}

}  // namespace

void CudaSegmentKernels::reduce(Context& context, const Reduction& reduction) const {
  with_reducer(reduction, [&]<class Reducer>(Reducer reducer) {
    if constexpr (requires { typename Reducer::Stored; }) {
      constexpr int kUnits = Group<typename Reducer::Stored>::kUnits;
      if (has_groups(reduction, kUnits))
        return launch_passes<Reducer, kUnits>(context, reduction, reducer);
    }
    launch_passes<Reducer, 1>(context, reduction, reducer);
  });
}

}  // namespace rle::cuda
