// Matches the predictions of one image to its objects, by the rules of COCO or of LVIS.
//
// Matching needs only one image, and leaves a few bytes for each prediction. core/coco/precision.h
// turns those of many images into scores.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/coco/columns.h"

namespace rle::coco {

inline constexpr int kIouThresholds = 10;  // 0.5, 0.55 and so on, up to 0.95.
inline constexpr int kAreaRanges = 4;      // All, small, medium and large.

// A bit for each IoU threshold, with the lowest threshold in bit 0.
using Thresholds = uint16_t;
inline constexpr Thresholds kAllThresholds = (1 << kIouThresholds) - 1;

// The numbers of numpy.linspace, bit for bit. An IoU or a recall often equals one of them, so its
// last bit decides.
template <int kCount>
consteval std::array<double, kCount> evenly_spaced(double first, double last) {
  std::array<double, kCount> numbers{};
  for (int index = 0; index < kCount; ++index) {
    numbers[index] = index * ((last - first) / (kCount - 1)) + first;
  }
  numbers.back() = last;
  return numbers;
}

// Note [Match records]
// Pickles of MaskAP hold the next two structs as little-endian bytes. A change to either needs a
// new version in rle/coco/_metric.py.

// How a prediction fared in each area range. Where it is neither a hit nor a miss, it is ignored.
struct Outcome {
  double score;
  int64_t label;
  std::array<Thresholds, kAreaRanges> hits;
  std::array<Thresholds, kAreaRanges> misses;
};

// How many objects of one class are to be found in each area range.
struct ObjectCount {
  int64_t label;
  std::array<uint32_t, kAreaRanges> objects;
};

static_assert(sizeof(Outcome) == 32 && sizeof(ObjectCount) == 24);

// Both lists are sorted by label. Within a label, the outcomes are sorted from best to worst.
struct Matches {
  std::vector<Outcome> outcomes;
  std::vector<ObjectCount> counts;
};

// The predictions or the objects of an image.
struct Instances {
  MaskList masks;
  const int64_t* labels;
  const double* areas;  // They choose the area ranges. If null, the masks' own areas do.
};

struct ScoredImage {
  Size size;
  Instances predictions;
  const double* scores;
  Instances objects;
  // The objects that need not be found: crowds for COCO, and those marked `ignore` for LVIS. It may
  // be null.
  const bool* optional;
  // For LVIS, the classes that are known to be absent, and those that are only partly annotated.
  std::span<const int64_t> absent;
  std::span<const int64_t> incomplete;
};

struct MatchRules {
  bool lvis;
  // The IoU of a pair is then the lesser of its masks' IoU and its boundaries' IoU.
  bool boundary;
};

// Refuses scores that are NaN, and areas that are negative or not finite.
Matches match_image(const ScoredImage& image, MatchRules rules);

}  // namespace rle::coco
