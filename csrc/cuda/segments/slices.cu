// Tests and copies whole slices. A thread takes a few units, a block's width apart.
#include "cuda/segments/kernels.h"
#include "cuda/segments/units.h"

namespace rle::cuda {
namespace {

template <bool kPlain>
struct UnitLoop {
  using Index = typename UnitOrder<kPlain>::Index;
  static constexpr int kLoads = kPlain ? 4 : 1;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 64);

  UnitOrder<kPlain> order;
  UnitPlaces<kPlain> major;
  UnitPlaces<kPlain> other;

  static UnitLoop of(const Slices& major, const Slices& other) {
    return {UnitOrder<kPlain>::of(major.count, major.size, line_length(major, other)),
            UnitPlaces<kPlain>::of(major), UnitPlaces<kPlain>::of(other)};
  }

  int64_t threads() const { return ceil_div(order.total, kLoads * kBlockThreads) * kBlockThreads; }

  // Past the end, the last unit is taken again, which does no harm.
  RLE_DEVICE typename UnitOrder<kPlain>::Unit unit(int64_t thread, int load) const {
    const auto thread_number = static_cast<Index>(thread);
    const Index index = (thread_number / kBlockThreads * kLoads + load) * kBlockThreads +
                        thread_number % kBlockThreads;
    return order[min_of<Index>(index, order.total - 1)];
  }
};

template <class T, bool kPlain>
struct TestSlicesKernel : UnitLoop<kPlain> {
  using UnitLoop<kPlain>::kLoads;
  SliceTest test;

  RLE_DEVICE void operator()(int64_t thread) const {
    if (thread == 0 && test.flags_next) test.flags[test.tested.count] = 1;
    const T constant = test.constant<T>();
    typename UnitLoop<kPlain>::Index slices[kLoads];
    T units[kLoads];
    T others[kLoads];
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const auto [slice, unit] = this->unit(thread, load);
      slices[load] = slice;
      units[load] = load_unit(test.tested.at<T>(slice, this->major.offset(test.tested, unit)));
      others[load] = constant;
      if (!has_reference(test.predicate)) continue;
      others[load] =
          load_unit(test.reference.at<T>(slice, this->other.offset(test.reference, unit)));
    }
    with_unit_predicate<T>(test.predicate, [&](auto predicate) {
      RLE_UNROLL
      for (int load = 0; load < kLoads; ++load) {
        const T passing = passing_bits<decltype(predicate)::value>(units[load], others[load]);
        // Any other thread that writes this flag also writes 1.
        if (!(passing == T{})) test.flags[slices[load]] = 1;
      }
    });
  }
};

template <class T, bool kPlain>
struct CopySlicesKernel : UnitLoop<kPlain> {
  using UnitLoop<kPlain>::kLoads;
  SliceCopy copy;

  RLE_DEVICE void operator()(int64_t thread) const {
    typename UnitOrder<kPlain>::Unit units[kLoads];
    int64_t sources[kLoads];
    T values[kLoads] = {};
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      units[load] = this->unit(thread, load);
      sources[load] = copy.sources()[units[load].slice];
    }
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (sources[load] < 0) continue;
      values[load] = load_unit(
          copy.from.at<T>(sources[load], this->other.offset(copy.from, units[load].unit)));
    }
    RLE_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      store_unit(copy.to.at<T>(units[load].slice, this->major.offset(copy.to, units[load].unit)),
                 copy.bools ? as_bools(values[load]) : values[load]);
    }
  }
};

template <template <class, bool> class Kernel, class Task>
void for_each_unit(Context& context, const Slices& major, const Slices& other, const Task& task) {
  if (major.count == 0) return;
  with_width(major.width, [&]<class T>() {
    with_packing(is_plain(major.count, major, other), [&]<bool kPlain>() {
      const auto loop = UnitLoop<kPlain>::of(major, other);
      for_each_index(context, loop.threads(), Kernel<T, kPlain>{loop, task});
    });
  });
}

}  // namespace

void CudaSegmentKernels::test(Context& context, const SliceTest& test) const {
  for_each_unit<TestSlicesKernel>(context, test.tested, test.reference, test);
}

void CudaSegmentKernels::copy(Context& context, const SliceCopy& copy) const {
  for_each_unit<CopySlicesKernel>(context, copy.to, copy.from, copy);
}

}  // namespace rle::cuda
