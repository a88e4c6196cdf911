// Tests and copies whole slices.
#include <atomic>
#include <cstring>

#include "cpu/pages.h"
#include "cpu/segments/blocks.h"
#include "cpu/segments/kernels.h"

namespace rle::cpu {
namespace {

// One line of each slice.
template <class T>
struct Lines {
  T* first;
  int64_t slice_stride;
  int64_t stride;

  Lines(const Slices& slices, const Block& block)
      : first(slices.at<T>(0, slices.offset(block.unit))),
        slice_stride(slices.stride),
        stride(slices.layout.strides[0]) {}

  T* operator[](int64_t slice) const { return first + slice * slice_stride; }
};

template <Predicate kPredicate, class T>
void test_block(const SliceTest& test, const Block& block) {
  const Lines<const T> tested(test.tested, block);
  const Lines<const T> reference(test.reference, block);
  const T constant = test.constant<T>();
  const auto test_lines = [&, flags = test.flags](auto units, auto stride, auto other_stride) {
    for (int64_t slice = block.begin, end = block.end; slice < end; ++slice) {
      // Another thread may have another line of this slice.
      const std::atomic_ref flag(flags[slice]);
      if (units > 16 && flag.load(std::memory_order_relaxed) != 0) continue;
      T passing{};
      for (int unit = 0; unit < units; ++unit) {
        const T other = is_paired(kPredicate) ? reference[slice][unit * other_stride] : constant;
        passing = passing | passing_bits<kPredicate>(tested[slice][unit * stride], other);
      }
      const uint8_t passed = passing == T{} ? 0 : 1;
      if (units == test.tested.size || passed != 0) flag.store(passed, std::memory_order_relaxed);
    }
  };
  constexpr Constant<1> kOne;
  if (block.units == 1) return test_lines(kOne, kOne, kOne);
  if (tested.stride == 1 && reference.stride == 1) return test_lines(block.units, kOne, kOne);
  test_lines(block.units, tested.stride, reference.stride);
}

template <class T>
void copy_block(const SliceCopy& copy, const Block block) {
  const Lines<T> to(copy.to, block);
  const Lines<const T> from(copy.from, block);
  const int64_t bytes = block.units * int64_t{sizeof(T)};
  const bool packed = to.stride == 1 && from.stride == 1 && bytes >= 128 && !copy.bools;
  const bool bools = copy.bools;
  const Numbering sources = copy.sources();
  if (block.units == 1 && !bools) {
    for (int64_t slice = block.begin; slice < block.end; ++slice) {
      const int64_t source = sources[slice];
      *to[slice] = source >= 0 ? *from[source] : T{};
    }
    return;
  }
  for (int64_t slice = block.begin; slice < block.end; ++slice) {
    const int64_t source = sources[slice];
    if (packed && source < 0) {
      std::memset(to[slice], 0, bytes);
    } else if (packed) {
      std::memcpy(to[slice], from[source], bytes);
    } else {
      for (int unit = 0; unit < block.units; ++unit) {
        const T value = source >= 0 ? from[source][unit * from.stride] : T{};
        to[slice][unit * to.stride] = bools ? as_bools(value) : value;
      }
    }
  }
}

}  // namespace

void CpuSegmentKernels::test(Context& context, const SliceTest& test) const {
  if (test.flags_next) test.flags[test.tested.count] = 1;
  with_width(test.tested.width, [&]<class T>() {
    void (*test_one)(const SliceTest&, const Block&) = nullptr;
    with_unit_predicate<T>(test.predicate,
                           [&](auto predicate) { test_one = test_block<predicate(), T>; });
    for_each_block(context, test.tested.count, 1, test.tested, test.reference,
                   [&](const Block& block) { test_one(test, block); });
  });
}

void CpuSegmentKernels::copy(Context& context, const SliceCopy& copy) const {
  const Slices& to = copy.to;
  const int64_t slice_bytes = to.size * to.width;
  const bool contiguous = to.layout.contiguous() && to.stride == to.size;
  const FreshPages pages(context, to.data, contiguous ? to.count * slice_bytes : 0);
  with_width(to.width, [&]<class T>() {
    for_each_block(context, to.count, 1, to, copy.from, [&](const Block& block) {
      if (block.unit == 0)
        pages.map(to.data + block.begin * slice_bytes, (block.end - block.begin) * slice_bytes);
      copy_block<T>(copy, block);
    });
  });
}

}  // namespace rle::cpu
