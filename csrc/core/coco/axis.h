// Which source pixels an output pixel takes, rounded in float32 as by torch's `interpolate`.
#pragma once

#include <cmath>

#include "core/coco/columns.h"

namespace rle::coco {

enum class Sampling : uint8_t {
  kNearest,
  kNearestExact,
  // For outputs whose sides sum to over 128, torch's CPU kernel rounds the bilinear position.
  kNearestExactLarge,
  kBilinear,  // Gives the first of two neighbours.
};

// One of the two directions. Neither size is 0.
template <Sampling kSampling>
class Axis {
 public:
  RLE_HOST_DEVICE Axis(int64_t from, int64_t to)
      : from_(from),
        to_(to),
        scale_(static_cast<float>(from) / static_cast<float>(to)),
        inverse_(static_cast<double>(to) / static_cast<double>(from)) {}

  // Where the centre of an output pixel lies among the centres of the source's. The product is
  // exact as a double, so this rounds once, as a fused multiply-add does.
  RLE_HOST_DEVICE float position(int64_t index) const {
    const float centre = static_cast<float>(index) + 0.5F;
    return max_of(static_cast<float>(double{scale_} * centre - 0.5), 0.0F);
  }

  // The source pixel of an output pixel. It never falls as the index rises.
  RLE_HOST_DEVICE int64_t source(int64_t index) const {
    const auto output_index = static_cast<float>(index);
    const float place = kSampling == Sampling::kNearest        ? output_index * scale_
                        : kSampling == Sampling::kNearestExact ? (output_index + 0.5F) * scale_
                        : kSampling == Sampling::kBilinear
                            ? position(index)
                            : static_cast<float>(position(index) + 0.5);
    return from_ == to_ ? index : min_of(static_cast<int64_t>(place), from_ - 1);
  }

  // The second of two neighbours. If the size stays, torch's CPU kernel takes the first twice.
  RLE_HOST_DEVICE int64_t second(int64_t first) const {
    return from_ == to_ ? first : min_of(first + 1, from_ - 1);
  }

  // The weight of the second neighbour in an output pixel whose source is `first`.
  RLE_HOST_DEVICE float weight(int64_t index, int64_t first) const {
    return from_ == to_ ? 0.0F : clamped(position(index) - static_cast<float>(first), 0.0F, 1.0F);
  }

  RLE_HOST_DEVICE int64_t size() const { return to_; }
  RLE_HOST_DEVICE bool grows() const { return to_ > from_; }

  // The inverse of `position`, without its rounding.
  RLE_HOST_DEVICE double output_at(double place) const { return (place + 0.5) * inverse_ - 0.5; }

  // The first output pixel whose source is at least `wanted`, or the output's size.
  RLE_HOST_DEVICE int64_t first_from(int64_t wanted) const {
    if (wanted <= 0 || wanted >= from_) return wanted <= 0 ? 0 : to_;
    const double start = static_cast<double>(wanted) + (kSampling == Sampling::kBilinear ? 0.5 : 0);
    const double rounding = kSampling == Sampling::kNearest ? 0.999 : 0.499;
    int64_t index = min_of(static_cast<int64_t>(start * inverse_ + rounding), to_);
    while (index > 0 && source(index - 1) >= wanted) --index;
    while (index < to_ && source(index) < wanted) ++index;
    return index;
  }

  RLE_HOST_DEVICE Range outputs(Range sources) const {
    return {first_from(sources.begin), first_from(sources.end)};
  }
  RLE_HOST_DEVICE Range sources(Range wanted) const {
    return {source(wanted.begin), source(wanted.end - 1) + 1};
  }

 private:
  int64_t from_;
  int64_t to_;
  float scale_;
  double inverse_;
};

// A bilinear axis whose source lies anywhere over the output, from `low` to `high`. Its members
// mean what those of Axis do.
class PlacedAxis {
 public:
  RLE_HOST_DEVICE static bool can_place(double low, double high) {
    return high - low >= 0x1p-20 && low > -0x1p50 && high < 0x1p50;
  }

  RLE_HOST_DEVICE PlacedAxis(int64_t from, int64_t to, double low, double high)
      : from_(from),
        to_(to),
        scale_(static_cast<double>(from) / (high - low)),
        inverse_((high - low) / static_cast<double>(from)),
        origin_(low - 0.5 + inverse_ / 2) {}

  RLE_HOST_DEVICE double position(int64_t index) const {
    const double place = (static_cast<double>(index) - origin_) * scale_;
    return clamped(place, 0.0, static_cast<double>(from_ - 1));
  }
  RLE_HOST_DEVICE int64_t source(int64_t index) const {
    return static_cast<int64_t>(position(index));
  }
  RLE_HOST_DEVICE int64_t second(int64_t first) const { return min_of(first + 1, from_ - 1); }
  RLE_HOST_DEVICE float weight(int64_t index, int64_t first) const {
    return static_cast<float>(clamped(position(index) - static_cast<double>(first), 0.0, 1.0));
  }
  RLE_HOST_DEVICE int64_t size() const { return to_; }
  RLE_HOST_DEVICE bool grows() const { return inverse_ > 1; }
  RLE_HOST_DEVICE double output_at(double place) const { return place * inverse_ + origin_; }

  RLE_HOST_DEVICE int64_t first_from(int64_t wanted) const {
    if (wanted <= 0 || wanted >= from_) return wanted <= 0 ? 0 : to_;
    int64_t index = first_after(output_at(static_cast<double>(wanted)));
    while (index > 0 && source(index - 1) >= wanted) --index;
    while (index < to_ && source(index) < wanted) ++index;
    return index;
  }

  // The output pixels whose centres the source covers.
  RLE_HOST_DEVICE Range covered() const {
    return {first_after(output_at(-0.5)), first_after(output_at(static_cast<double>(from_) - 0.5))};
  }

 private:
  RLE_HOST_DEVICE int64_t first_after(double index) const {
    return static_cast<int64_t>(clamped(index + 1, 0.0, static_cast<double>(to_)));
  }

  int64_t from_;
  int64_t to_;
  double scale_;
  double inverse_;
  double origin_;  // Where the centre of the first source pixel lies among those of the output.
};

}  // namespace rle::coco
