// Samples masks bilinearly, for the targets of a loss. See Note [Maps] in core/maps.h.
#pragma once

#include <cmath>

#include "core/bits.h"
#include "core/coco/columns.h"
#include "core/coco/geometry.h"

namespace rle::coco {

// One axis of a box in `roi_align`. The box is cut into bins, and each bin averages evenly spaced
// samples. The weights that those give to a range of pixels have a closed form, so no sample is
// ever visited.
class RoiAxis {
 public:
  // How many samples lie wholly before a pixel border, and how many at least in part.
  struct Border {
    double wholly;
    double partly;
    double place;  // The border's distance from the first sample.
  };

  // The number of samples jumps with the box's length, so both are rounded as in torchvision.
  RLE_HOST_DEVICE RoiAxis(float low, float high, int64_t bins, int64_t pixels)
      : bins_(bins), pixels_(pixels) {
    const float start = low - 0.5F;
    const float length = (high - 0.5F) - start;
    if (!(length > 0 && length < 0x1p40F && std::abs(start) < 0x1p40F)) return;
    per_bin_ = max_of(std::ceil(length / static_cast<float>(bins)), 1.0F);
    share_ = 1 / per_bin_;
    samples_ = per_bin_ * static_cast<double>(bins);
    step_ = length / samples_;
    density_ = samples_ / length;
    first_ = start + step_ / 2;
    // A sample that lies more than a pixel outside the image counts as 0.
    begin_ = samples_before(-1);
    end_ = whole((static_cast<double>(pixels) - first_) * density_ + 1);
  }

  RLE_HOST_DEVICE bool empty() const { return begin_ >= end_; }

  // The pixels that may have a weight in these bins.
  RLE_HOST_DEVICE Range pixels_of(Range bins) const {
    const auto pixel = [this](double sample) {
      return static_cast<int64_t>(max_of(first_ + sample * step_, 0.0));
    };
    return {min_of(pixel(static_cast<double>(bins.begin) * per_bin_), pixels_ - 1),
            min_of(pixel(static_cast<double>(bins.end) * per_bin_ - 1) + 2, pixels_)};
  }

  RLE_HOST_DEVICE Border border(int64_t pixel) const {
    if (pixel <= 0) return {begin_, begin_, 0};
    if (pixel >= pixels_) return {end_, end_, 0};
    const auto place = static_cast<double>(pixel);
    return {samples_before(place - 1), samples_before(place), place - first_};
  }

  // The bins that may give weight to the pixels between two borders.
  RLE_HOST_DEVICE Range touched(const Border& from, const Border& to) const {
    return {bin_of(from.wholly), min_of(bin_of(to.partly) + 1, bins_)};
  }

  // Bins that give all their weight to those pixels.
  RLE_HOST_DEVICE Range covered(const Border& from, const Border& to) const {
    return {bin_of(from.partly + per_bin_ - 1), bin_of(to.wholly)};
  }

  RLE_HOST_DEVICE double weight(int64_t bin, const Border& from, const Border& to) const {
    return max_of(weight_before(bin, to) - weight_before(bin, from), 0.0) * share_;
  }

 private:
  RLE_HOST_DEVICE double whole(double samples) const {
    return static_cast<double>(static_cast<int64_t>(clamped(samples, 0.0, samples_)));
  }

  RLE_HOST_DEVICE double samples_before(double place) const {
    return samples_ - whole(samples_ - (place - first_) * density_);
  }

  RLE_HOST_DEVICE int64_t bin_of(double sample) const {
    return static_cast<int64_t>((sample + 0.5) * share_);
  }

  RLE_HOST_DEVICE double weight_before(int64_t bin, const Border& border) const {
    const double first = static_cast<double>(bin) * per_bin_;
    const double wholly = clamped(border.wholly, first, first + per_bin_);
    const double partly = clamped(border.partly, first, first + per_bin_);
    return wholly - first + (partly - wholly) * (border.place - step_ * (wholly + partly - 1) / 2);
  }

  int64_t bins_;
  int64_t pixels_;
  // Counts of samples are whole numbers, but they are only ever used as doubles.
  double per_bin_ = 0;
  double share_ = 0;  // Of a sample in its bin.
  double samples_ = 0;
  double begin_ = 0;  // The samples in the image.
  double end_ = 0;
  double first_ = 0;  // The position of sample 0, where pixel centres are whole numbers.
  double step_ = 0;
  double density_ = 0;
};

}  // namespace rle::coco

namespace rle::maps {

// A task fills some rows of one column of a box's bins.
struct AlignRois {
  coco::MaskList masks;  // At least one.
  coco::Sizes sizes;
  const float* boxes;    // x1, y1, x2, y2 of each.
  const int64_t* index;  // The mask of each box, or null for the box's own number.
  coco::Size bins;
  int64_t band;  // The rows of a task.
  float* results;

  RLE_HOST_DEVICE int64_t bands() const { return ceil_div(bins.height, band); }
  int64_t bytes_per_task() const { return 256 * band; }

  RLE_HOST_DEVICE void operator()(int64_t task) const {
    const int64_t x = task % bins.width;
    const int64_t box = task / bins.width / bands();
    const int64_t top = task / bins.width % bands() * band;
    const coco::Range rows{top, min_of(top + band, bins.height)};
    float* column = results + box * bins.height * bins.width + x;
    for (int64_t y = rows.begin; y < rows.end; ++y) column[y * bins.width] = 0;

    const int64_t mask = clamped<int64_t>(index != nullptr ? index[box] : box, 0, masks.count - 1);
    const coco::Size size = sizes[mask];
    const float* corners = boxes + 4 * box;
    const coco::RoiAxis across(corners[0], corners[2], bins.width, size.width);
    const coco::RoiAxis down(corners[1], corners[3], bins.height, size.height);
    if (across.empty() || down.empty()) return;
    const coco::Range near = down.pixels_of(rows);
    coco::for_each_column(
        masks[mask], size, across.pixels_of({x, x + 1}), [&](const coco::Columns& source) {
          const double weight =
              across.weight(x, across.border(source.range.begin), across.border(source.range.end));
          RLE_ROLLED
          for (int64_t run = 0; run < source.runs.count; ++run) {
            if (source.rows(run).within(near).empty()) continue;
            add_run(down, source.rows(run), weight, rows, column);
          }
        });
    // Rounding must not take a target past 1, which a cross-entropy would refuse.
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      column[y * bins.width] = min_of(column[y * bins.width], 1.0F);
    }
  }

  RLE_HOST_DEVICE void add_run(const coco::RoiAxis& down, coco::Range run, double weight,
                               coco::Range rows, float* column) const {
    const coco::RoiAxis::Border from = down.border(run.begin);
    const coco::RoiAxis::Border to = down.border(run.end);
    const coco::Range touched = down.touched(from, to).within(rows);
    const coco::Range covered = down.covered(from, to).within(touched);
    RLE_ROLLED
    for (int64_t y = touched.begin; y < touched.end; ++y) {
      if (y == covered.begin) {
        for (; y < covered.end; ++y) column[y * bins.width] += static_cast<float>(weight);
        if (y == touched.end) return;
      }
      column[y * bins.width] += static_cast<float>(weight * down.weight(y, from, to));
    }
  }
};

// A task samples some points of one mask.
struct SamplePoints {
  coco::MaskList masks;
  const coco::Extent* extents;
  coco::Sizes sizes;
  const float* points;  // x and y in turn, as fractions of the width and height.
  int64_t count;        // Of points for each mask.
  int64_t stride;       // Between the points of two masks: twice the count, or 0.
  int64_t per_task;
  float* results;

  RLE_HOST_DEVICE int64_t tasks_per_mask() const { return ceil_div(count, per_task); }
  int64_t bytes_per_task() const { return 32 * min_of(per_task, count); }

  RLE_HOST_DEVICE void operator()(int64_t task) const {
    const int64_t mask = task / tasks_per_mask();
    const int64_t first = task % tasks_per_mask() * per_task;
    const coco::MaskRuns runs = masks[mask];
    const coco::Size size = sizes[mask];
    // Most points lie outside the mask's box. These bounds count from a pixel before the image.
    const coco::Extent box = extents[mask];
    const auto bound = [](int64_t pixel, int64_t limit) {
      return static_cast<double>(clamped<int64_t>(pixel, 0, limit));
    };
    const double left = bound(box.left, size.width);
    const double right = runs.count > 0 ? bound(box.right, size.width) + 1 : 0;
    const double top = bound(box.top, size.height);
    const double bottom = bound(box.bottom, size.height) + 1;
    const float* own = points + mask * stride;
    const int64_t end = min_of(first + per_task, count);
    RLE_ROLLED
    for (int64_t index = first; index < end; ++index) {
      const double x = own[2 * index] * static_cast<double>(size.width) + 0.5;
      const double y = own[2 * index + 1] * static_cast<double>(size.height) + 0.5;
      // This takes one branch, where four comparisons would each be mispredicted.
      const double depth = min_of(min_of(x - left, right - x), min_of(y - top, bottom - y));
      float value = 0;
      if (std::isnan(x) || std::isnan(y)) [[unlikely]] {
        value = same_bits<float>(0x7FC00000U);
      } else if (depth > 0) {
        value = mix(runs, size.height, x, y);
      }
      results[mask * count + index] = value;
    }
  }

  // There is no run before the first column or after the last, so only the rows need bounds.
  RLE_HOST_DEVICE static float mix(coco::MaskRuns runs, int64_t height, double x, double y) {
    const auto column = static_cast<int64_t>(x);
    const auto row = static_cast<int64_t>(y);
    const auto across = static_cast<float>(x - static_cast<double>(column));
    const auto down = static_cast<float>(y - static_cast<double>(row));
    const int64_t right = column * height + row;  // The lower of the two pixels on that side.
    const int64_t left = right - height;
    // Two searches for the last edge at or before a pixel. Points come in no order, so a branch
    // would be mispredicted at every other step.
    int64_t left_edge = 0;
    int64_t right_edge = 0;
    RLE_ROLLED
    for (int64_t edges = 2 * runs.count; edges > 1; edges -= edges / 2) {
      left_edge += runs.edges[left_edge + edges / 2] <= left ? edges / 2 : 0;
      right_edge += runs.edges[right_edge + edges / 2] <= right ? edges / 2 : 0;
    }
    const auto side = [&](int64_t edge, int64_t pixel) {
      const int lower =
          static_cast<int>(edge % 2 == 0) & static_cast<int>(runs.edges[edge] <= pixel);
      const int upper = lower ^ static_cast<int>(runs.edges[edge] == pixel);
      const auto above = static_cast<float>(upper & static_cast<int>(row > 0));
      const auto below = static_cast<float>(lower & static_cast<int>(row < height));
      return above + (below - above) * down;
    };
    const float first = side(left_edge, left);
    return first + (side(right_edge, right) - first) * across;
  }
};

}  // namespace rle::maps
