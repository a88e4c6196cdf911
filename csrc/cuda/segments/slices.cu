// Tests and copies whole slices, with a thread for each unit.
#include "cuda/segments/kernels.h"
#include "cuda/segments/units.h"

namespace rle::cuda {
namespace {

template <class T>
struct TestSlicesKernel {
  SliceTest test;
  UnitOrder order;

  RLE_DEVICE void operator()(int64_t index) const {
    const auto [slice, unit] = order[index];
    const T own = load_unit<T>(test.tested, slice, unit);
    const T other = has_reference(test.predicate) ? load_unit<T>(test.reference, slice, unit)
                                                  : test.constant<T>();
    bool passed = false;
    with_unit_predicate<T>(test.predicate, [&](auto predicate) {
      passed = !(passing_bits<decltype(predicate)::value>(own, other) == T{});
    });
    if (passed) test.flags[slice] = 1;  // All threads that write here write the same.
  }
};

template <class T>
struct CopySlicesKernel {
  SliceCopy copy;
  UnitOrder order;

  RLE_DEVICE void operator()(int64_t index) const {
    const auto [slice, unit] = order[index];
    const int64_t source = copy.sources()[slice];
    const T value = source >= 0 ? load_unit<T>(copy.from, source, unit) : T{};
    store_unit(copy.to, slice, unit, copy.bools ? as_bools(value) : value);
  }
};

}  // namespace

void CudaSegmentKernels::test(Context& context, const SliceTest& test) const {
  const UnitOrder order = UnitOrder::of(test.tested.count, test.tested, test.reference);
  with_width(test.tested.width, [&]<class T>() {
    for_each_index(context, order.total, TestSlicesKernel<T>{test, order});
  });
}

void CudaSegmentKernels::copy(Context& context, const SliceCopy& copy) const {
  const UnitOrder order = UnitOrder::of(copy.to.count, copy.to, copy.from);
  with_width(copy.to.width, [&]<class T>() {
    for_each_index(context, order.total, CopySlicesKernel<T>{copy, order});
  });
}

}  // namespace rle::cuda
