#include "core/coco/foreground.h"

#include <bit>
#include <cmath>
#include <limits>

#include "core/selector.h"

namespace rle::coco {
namespace {

long double rounded(long double number, Dtype dtype) {
  if (dtype == Dtype::kBool || is_integer(dtype)) return number;
  if (dtype == Dtype::kFloat64) return static_cast<double>(number);
  const auto narrow = static_cast<float>(number);
  if (dtype == Dtype::kFloat16) return float16_to_float(float_to_float16(narrow));
  if (dtype == Dtype::kBFloat16) return bfloat16_to_float(float_to_bfloat16(narrow));
  return narrow;
}

// Binary search for the number of patterns that pass. They must all be at the start of the range.
template <class Passes>
uint64_t count_leading(Foreground::Range range, const Passes& passes) {
  uint64_t low = 0;
  for (uint64_t high = range.count; low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    if (passes(range.first + middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// `passes` must be monotonic: once it holds for a value, it holds for all greater ones.
template <class Passes>
Foreground where(Dtype dtype, const Passes& passes) {
  using Range = Foreground::Range;
  const auto is_number = [&](uint64_t bits) { return !std::isnan(exact_value(&bits, dtype)); };
  const auto is_above = [&](uint64_t bits) { return passes(exact_value(&bits, dtype)); };
  const auto part_above = [&](Range range) -> Range {
    const uint64_t below = count_leading(range, [&](uint64_t bits) { return !is_above(bits); });
    return {range.first + below, range.count - below};
  };

  const uint64_t top = uint64_t{1} << (8 * width_of(dtype) - 1);
  const Range top_clear = part_above({0, count_leading({0, top}, is_number)});
  if (!is_real_floating(dtype)) {
    const Range top_set = part_above({top, count_leading({top, top}, is_number)});
    return {width_of(dtype), true, 0, top_clear, top_set};
  }
  // Negative floats decrease as their bits increase. The fnuz formats have NaN in the place of
  // -0.0.
  const Range falling = is_fnuz(dtype) ? Range{top + 1, top - 1} : Range{top, top};
  return {width_of(dtype), true, 0, top_clear, {falling.first, count_leading(falling, is_above)}};
}

}  // namespace

long double exact_value(const void* element, Dtype dtype) {
  if (dtype == Dtype::kUInt64) return *static_cast<const uint64_t*>(element);
  if (dtype == Dtype::kInt64) return *static_cast<const int64_t*>(element);
  return load_real(element, 0, dtype);
}

Foreground Foreground::nonzero(Dtype dtype) {
  Foreground foreground{width_of(dtype), false, nonzero_bits(dtype).low, {}, {}};
  if (dtype == Dtype::kBool || is_integer(dtype)) return foreground;
  // Positive numbers come first among the patterns. e8m0 has no sign, so its positive numbers
  // include the patterns with the top bit set.
  const Range all{0,
                  dtype == Dtype::kFloat8E8M0FNU ? 256 : uint64_t{1} << (8 * width_of(dtype) - 1)};
  const auto count_below = [&](double limit) {
    return count_leading(all, [&](uint64_t bits) { return load_real(&bits, 0, dtype) < limit; });
  };
  const uint64_t one = count_below(1);
  const uint64_t numbers =
      count_leading(all, [&](uint64_t bits) { return !std::isnan(load_real(&bits, 0, dtype)); });
  foreground.watches = true;
  foreground.watched = {one, numbers - one};
  foreground.fraction_bits = std::countr_zero(count_below(2) - one);
  return foreground;
}

Foreground Foreground::above(Dtype dtype, long double threshold) {
  return where(dtype,
               [limit = rounded(threshold, dtype)](long double value) { return value > limit; });
}

Foreground Foreground::above_as_float(Dtype dtype, float threshold) {
  const auto above = [dtype](float limit) {
    return where(dtype, [limit](long double value) { return static_cast<float>(value) > limit; });
  };
  Foreground foreground = above(threshold);
  foreground.watched = above(std::numeric_limits<float>::max()).top_clear;
  foreground.watches = foreground.watched.count > 0;
  return foreground;
}

}  // namespace rle::coco
