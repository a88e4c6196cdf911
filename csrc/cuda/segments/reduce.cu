// Reduces the slices of each run. See Note [Partial results] in core/segments/reduction.h.
#include "cuda/segments/kernels.h"
#include "cuda/segments/units.h"

namespace rle::cuda {
namespace {

using ReducePass = ReductionPass<5>;

// A thread takes one unit of a chunk or of an entry.
template <class Reducer>
struct ReduceKernel {
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;

  ReducePass pass;
  Reducer reducer;
  UnitOrder order;
  Wide* partials;

  RLE_DEVICE void operator()(int64_t index) const {
    const UnitOrder::Unit own = order[index];
    const Slices& from = pass.reduction.from;
    const Slices& to = pass.reduction.to;
    const ReducePass::Range range = pass.range(own.slice);
    if (!range.needed) {
      if (pass.last) reducer.store_zero(to.data, own.slice * to.stride + to.offset(own.unit));
      return;
    }
    const int64_t offset = from.offset(own.unit);
    Wide total = reducer.identity();
    pass.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      const auto count = static_cast<int>(end - begin);
      const Wide more =
          of_chunks ? fold<Wide>(begin * from.size + own.unit, from.size, count,
                                 [&](int64_t place) { return partials[place]; })
                    : fold<Number>(begin * from.stride + offset, from.stride, count,
                                   [&](int64_t place) { return reducer.load(from.data, place); });
      total = Reducer::combine(total, more);
    });
    if (pass.last) {
      reducer.store(to.data, own.slice * to.stride + to.offset(own.unit), total,
                    range.end - range.begin);
    } else {
      partials[(pass.first_chunk(pass.level) + own.slice) * from.size + own.unit] = total;
    }
  }

  template <class T, class Load>
  RLE_DEVICE T fold(int64_t place, int64_t stride, int count, const Load& load) const {
    constexpr int kLoads = 32 / sizeof(T);
    T total = reducer.identity();
    RLE_NO_UNROLL
    for (; count > 0; count -= kLoads) {
      T loaded[kLoads];
      RLE_UNROLL
      for (int next = 0; next < kLoads; ++next, place += stride) {
        loaded[next] = next < count ? load(place) : reducer.identity();
      }
      RLE_UNROLL
      for (const T number : loaded) total = Reducer::combine(total, number);
    }
    return total;
  }
};

}  // namespace

void CudaSegmentKernels::reduce(Context& context, const Reduction& reduction) const {
  with_reducer(reduction, [&]<class Reducer>(Reducer reducer) {
    auto* partials = scratch<typename Reducer::Wide>(context, ReducePass::partials(reduction));
    ReducePass::for_each(reduction, [&](const ReducePass& pass) {
      const UnitOrder order = UnitOrder::of(pass.tasks(), reduction.from, reduction.to);
      for_each_index(context, order.total, ReduceKernel<Reducer>{pass, reducer, order, partials});
    });
  });
}

}  // namespace rle::cuda
