#include "core/coco/precision.h"

#include <algorithm>
#include <limits>
#include <queue>

#include "core/integers.h"

namespace rle::coco {
namespace {

constexpr auto kRecallLevels = evenly_spaced<101>(0, 1);

// What all images say about one class.
struct ClassTally {
  ClassMatches matches;
  std::array<std::array<int64_t, kIouThresholds>, kRecallLimits.size()> limited_hits{};

  void clear() {
    matches.clear();
    limited_hits = {};
  }

  void add_image(MatchReader& image) {
    const int64_t first = std::ssize(matches.outcomes);
    image.read_class(matches);
    for (size_t limit = 0; limit < kRecallLimits.size(); ++limit) {
      const int64_t end = min_of(first + kRecallLimits[limit], std::ssize(matches.outcomes));
      for (int64_t index = first; index < end; ++index) {
        const Thresholds hits = matches.outcomes[index].hits[0];
        for (int threshold = 0; hits != 0 && threshold < kIouThresholds; ++threshold) {
          limited_hits[limit][threshold] += hits >> threshold & 1;
        }
      }
    }
  }
};

// For each threshold, the precision just after each hit.
using Curves = std::array<std::vector<double>, kIouThresholds>;

void trace_curves(std::span<const Outcome> ranked, int range, Curves& curves) {
  for (std::vector<double>& curve : curves) curve.clear();
  // Most predictions miss at every threshold, and one counter serves for those.
  int64_t full_misses = 0;
  std::array<int64_t, kIouThresholds> other_misses{};
  for (const Outcome& outcome : ranked) {
    const Thresholds hits = outcome.hits[range];
    const Thresholds misses = outcome.misses[range];
    full_misses += misses == kAllThresholds ? 1 : 0;
    if (hits == 0 && misses % kAllThresholds == 0) continue;
    for (int threshold = 0; threshold < kIouThresholds; ++threshold) {
      other_misses[threshold] += misses >> threshold & 1;
      if ((hits >> threshold & 1) == 0) continue;
      const auto found = static_cast<double>(curves[threshold].size() + 1);
      const auto missed = static_cast<double>(full_misses + other_misses[threshold]);
      // pycocotools adds the same epsilon.
      curves[threshold].push_back(found /
                                  (missed + found + std::numeric_limits<double>::epsilon()));
    }
  }
}

double recall_of(int64_t hits, int64_t objects) {
  return objects == 0 ? -1 : static_cast<double>(hits) / static_cast<double>(objects);
}

// At each level, the best precision that any recall of that level or more has.
double average_precision(std::span<const double> curve, int64_t objects) {
  if (objects == 0) return -1;
  double sum = 0;
  double best = 0;
  int64_t hits = std::ssize(curve);
  for (auto level = kRecallLevels.rbegin(); level != kRecallLevels.rend(); ++level) {
    for (; hits > 0 && recall_of(hits, objects) >= *level; --hits) {
      best = max_of(best, curve[hits - 1]);
    }
    sum += best;
  }
  return sum / kRecallLevels.size();
}

ClassScores score_class(ClassTally& tally) {
  std::vector<Outcome>& ranked = tally.matches.outcomes;
  std::ranges::stable_sort(ranked, std::greater{}, &Outcome::score);
  ClassScores scores{};
  Curves curves;
  for (int range = 0; range < kAreaRanges; ++range) {
    const int64_t objects = tally.matches.objects[range];
    trace_curves(ranked, range, curves);
    for (int threshold = 0; threshold < kIouThresholds; ++threshold) {
      scores.precision[range][threshold] = average_precision(curves[threshold], objects);
      scores.recall[range][threshold] = recall_of(std::ssize(curves[threshold]), objects);
    }
  }
  for (size_t limit = 0; limit < kRecallLimits.size(); ++limit) {
    std::ranges::transform(tally.limited_hits[limit], scores.limited_recall[limit].begin(),
                           [&](int64_t hits) { return recall_of(hits, tally.matches.objects[0]); });
  }
  return scores;
}

}  // namespace

// Each image lists its classes in ascending order. So a merge of those lists meets one class at a
// time, and only that one is ever unpacked.
Scores score_classes(std::span<const std::string_view> images, std::span<const int64_t> labels) {
  constexpr int64_t kNoImage = -1;
  using LabelAndImage = std::pair<int64_t, int64_t>;
  std::priority_queue<LabelAndImage, std::vector<LabelAndImage>, std::greater<>> waiting;
  std::vector<MatchReader> readers(images.begin(), images.end());
  const auto queue_next_class = [&](int64_t image) {
    if (!readers[image].done()) waiting.emplace(readers[image].read_label(), image);
  };
  for (const int64_t label : labels) waiting.emplace(label, kNoImage);
  for (int64_t image = 0; image < std::ssize(images); ++image) queue_next_class(image);

  Scores scores;
  for (ClassTally tally; !waiting.empty(); tally.clear()) {
    const int64_t label = waiting.top().first;
    while (!waiting.empty() && waiting.top().first == label) {
      const int64_t image = waiting.top().second;
      waiting.pop();
      if (image == kNoImage) continue;
      tally.add_image(readers[image]);
      queue_next_class(image);
    }
    scores.labels.push_back(label);
    scores.classes.push_back(score_class(tally));
  }
  return scores;
}

}  // namespace rle::coco
