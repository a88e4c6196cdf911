#include "core/coco/precision.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace rle::coco {
namespace {

constexpr auto kRecallLevels = evenly_spaced<101>(0, 1);

// What all images say about one class.
struct ClassTally {
  std::vector<const Outcome*> outcomes;
  std::array<int64_t, kAreaRanges> objects{};
  std::array<std::array<int64_t, kIouThresholds>, kRecallLimits.size()> limited_hits{};

  // `rank` counts the better predictions of this class in the same image.
  void add(const Outcome& outcome, int64_t rank) {
    outcomes.push_back(&outcome);
    if (outcome.hits[0] == 0) return;
    for (size_t limit = 0; limit < kRecallLimits.size(); ++limit) {
      if (rank >= kRecallLimits[limit]) continue;
      for (int threshold = 0; threshold < kIouThresholds; ++threshold) {
        limited_hits[limit][threshold] += outcome.hits[0] >> threshold & 1;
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

ClassScores score_class(const ClassTally& tally) {
  std::vector<Outcome> ranked;
  if (tally.objects[0] > 0) {
    ranked.reserve(tally.outcomes.size());
    for (const Outcome* outcome : tally.outcomes) ranked.push_back(*outcome);
    std::ranges::stable_sort(ranked, std::greater{}, &Outcome::score);
  }
  ClassScores scores{};
  Curves curves;
  for (int range = 0; range < kAreaRanges; ++range) {
    const int64_t objects = tally.objects[range];
    trace_curves(ranked, range, curves);
    for (int threshold = 0; threshold < kIouThresholds; ++threshold) {
      scores.precision[range][threshold] = average_precision(curves[threshold], objects);
      scores.recall[range][threshold] = recall_of(std::ssize(curves[threshold]), objects);
    }
  }
  for (size_t limit = 0; limit < kRecallLimits.size(); ++limit) {
    std::ranges::transform(tally.limited_hits[limit], scores.limited_recall[limit].begin(),
                           [&](int64_t hits) { return recall_of(hits, tally.objects[0]); });
  }
  return scores;
}

}  // namespace

Scores score_classes(std::span<const MatchesView> images, std::span<const int64_t> labels) {
  std::unordered_map<int64_t, ClassTally> tallies;
  for (const int64_t label : labels) tallies.try_emplace(label);
  for (const auto& [outcomes, counts] : images) {
    for (const ObjectCount& count : counts) {
      ClassTally& tally = tallies[count.label];
      for (int range = 0; range < kAreaRanges; ++range) {
        tally.objects[range] += count.objects[range];
      }
    }
    for (auto next = outcomes.begin(); next != outcomes.end();) {
      const int64_t label = next->label;
      ClassTally& tally = tallies[label];
      for (int64_t rank = 0; next != outcomes.end() && next->label == label; ++next, ++rank) {
        tally.add(*next, rank);
      }
    }
  }
  Scores scores;
  for (const auto& entry : tallies) scores.labels.push_back(entry.first);
  std::ranges::sort(scores.labels);
  for (const int64_t label : scores.labels) scores.classes.push_back(score_class(tallies[label]));
  return scores;
}

}  // namespace rle::coco
