// Average precision and recall for each class, from the matches of many images.
#pragma once

#include <span>

#include "core/coco/matches.h"

namespace rle::coco {

// Recall is also given for this many of the best predictions of each image and class.
inline constexpr std::array<int64_t, 2> kRecallLimits = {1, 10};

// A score is -1 where there is no object to find.
struct ClassScores {
  using Row = std::array<double, kIouThresholds>;

  std::array<Row, kAreaRanges> precision;  // The mean over 101 evenly spaced recalls.
  std::array<Row, kAreaRanges> recall;
  std::array<Row, kRecallLimits.size()> limited_recall;  // Over all areas.
};

struct Scores {
  std::vector<int64_t> labels;  // In ascending order.
  std::vector<ClassScores> classes;
};

// Scores `labels`, and every other label that the images have. Of predictions with equal scores,
// that of the earlier image ranks higher.
Scores score_classes(std::span<const std::string_view> images, std::span<const int64_t> labels);

}  // namespace rle::coco
