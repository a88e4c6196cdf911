#include "core/coco/matching.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/coco/geometry.h"
#include "core/coco/matches.h"
#include "core/coco/merge.h"
#include "core/coco/morphology.h"
#include "core/errors.h"

namespace rle::coco {
namespace {

constexpr auto kLeastIous = evenly_spaced<kIouThresholds>(0.5, 0.95);
constexpr int64_t kCocoPredictionsPerClass = 100;
constexpr int64_t kLvisPredictionsPerImage = 300;

// Both ends belong to a range, so an area of 32 * 32 is small and medium.
bool in_area_range(double area, int range) {
  constexpr double kLeast[kAreaRanges] = {0, 0, 32 * 32, 96 * 96};
  constexpr double kMost[kAreaRanges] = {1e10, 32 * 32, 96 * 96, 1e10};
  return area >= kLeast[range] && area <= kMost[range];
}

// A prediction or an object. Its numbers are copies, so no other thread can change them while they
// are sorted.
struct Instance {
  MaskRuns runs;
  int64_t label;
  double area;
  double score = 0;
  bool optional = false;
};

std::vector<Instance> list_instances(const Instances& given, const char* name) {
  std::vector<Instance> instances;
  instances.reserve(given.masks.count);
  for (int64_t mask = 0; mask < given.masks.count; ++mask) {
    const MaskRuns runs = given.masks[mask];
    const double area =
        given.areas != nullptr ? given.areas[mask] : static_cast<double>(area_of(runs));
    if (!std::isfinite(area) || area < 0) {
      refuse("an area must be finite and 0 or more, but that of ", name, " ", mask, " is ", area);
    }
    instances.push_back({runs, given.labels[mask], area});
  }
  return instances;
}

// The lvis package leaves out whatever has no area.
void drop_without_area(std::vector<Instance>& instances) {
  std::erase_if(instances, [](const Instance& instance) { return instance.area == 0; });
}

// Sorted by label, and then from best to worst. Equal scores keep their order.
std::vector<Instance> list_predictions(const ScoredImage& image, bool lvis) {
  std::vector<Instance> predictions = list_instances(image.predictions, "prediction");
  for (int64_t mask = 0; mask < std::ssize(predictions); ++mask) {
    predictions[mask].score = image.scores[mask];
    if (std::isnan(predictions[mask].score)) {
      refuse("scores must not be NaN, but that of prediction ", mask, " is");
    }
  }
  if (lvis && std::ssize(predictions) > kLvisPredictionsPerImage) {
    std::ranges::stable_sort(predictions, std::greater{}, &Instance::score);
    predictions.resize(kLvisPredictionsPerImage);
  }
  if (lvis) drop_without_area(predictions);
  std::ranges::stable_sort(predictions, [](const Instance& a, const Instance& b) {
    return a.label != b.label ? a.label < b.label : a.score > b.score;
  });
  return predictions;
}

// Sorted by label.
std::vector<Instance> list_objects(const ScoredImage& image, bool lvis) {
  std::vector<Instance> objects = list_instances(image.objects, "object");
  for (int64_t mask = 0; mask < std::ssize(objects); ++mask) {
    objects[mask].optional = image.optional != nullptr && image.optional[mask];
  }
  if (lvis) drop_without_area(objects);
  std::ranges::stable_sort(objects, {}, &Instance::label);
  return objects;
}

bool must_be_found(const Instance& object, int range) {
  return !object.optional && in_area_range(object.area, range);
}

// Takes the instances of `label` off the front of a list that is sorted by label.
std::span<const Instance> take_class(std::span<const Instance>& rest, int64_t label) {
  size_t count = 0;
  while (count < rest.size() && rest[count].label == label) ++count;
  return std::exchange(rest, rest.subspan(count)).first(count);
}

int64_t first_label(std::span<const Instance> instances) {
  return instances.empty() ? kInt64Max : instances[0].label;
}

// Matches one class at a time, and keeps its memory from one to the next.
class ClassMatcher {
 public:
  ClassMatcher(Size size, MatchRules rules) : size_(size), rules_(rules) {}

  // Unless the class is `complete`, no prediction is a miss. The result lasts until the next call.
  const ClassMatches& match(std::span<const Instance> predictions,
                            std::span<const Instance> objects, bool complete) {
    matches_.clear();
    objects_.clear();
    for (const Instance& object : objects) {
      objects_.push_back(measured(object));
      for (int range = 0; range < kAreaRanges; ++range) {
        matches_.objects[range] += must_be_found(object, range) ? 1 : 0;
      }
    }
    for (const Instance& prediction : predictions) {
      list_candidates(prediction);
      Outcome& outcome = matches_.outcomes.emplace_back(Outcome{prediction.score, {}, {}});
      for (int range = 0; range < kAreaRanges; ++range) {
        Thresholds unmatched = kAllThresholds;
        outcome.hits[range] = take_objects(range, true, unmatched);
        take_objects(range, false, unmatched);
        if (complete && in_area_range(prediction.area, range)) outcome.misses[range] = unmatched;
      }
    }
    return matches_;
  }

 private:
  struct Measured {
    const Instance* instance;
    Extent extent;
    std::optional<EdgeList> boundary;
    std::array<Thresholds, kAreaRanges> taken;
  };

  // An object that the current prediction overlaps enough.
  struct Candidate {
    double iou;
    Measured* object;
    Thresholds reached;
  };

  Measured measured(const Instance& instance) const {
    return {&instance, extent_of(instance.runs, size_.height), {}, {}};
  }

  bool is_crowd(const Measured& object) const { return !rules_.lvis && object.instance->optional; }

  // The pixels within 2% of the image's diagonal from the outline, as in "Boundary IoU" by Cheng et
  // al., 2021. Few pairs overlap enough to need them.
  MaskRuns boundary_of(Measured& mask) {
    if (!mask.boundary) {
      const auto [height, width] = size_;
      const double diagonal = std::sqrt(static_cast<double>(height) * height +  //
                                        static_cast<double>(width) * width);
      const auto radius = max_of<int64_t>(std::llrint(0.02 * diagonal), 1);
      const MaskRuns runs = mask.instance->runs;
      require_unchanged(runs.edges, 2 * runs.count, height * width);
      inside_.clear();
      morphology_.erode(runs, size_, radius, inside_);
      combine_masks(runs, inside_.only_mask(), Logic::kXor, height * width,
                    mask.boundary.emplace());
    }
    return mask.boundary->only_mask();
  }

  // An IoU that reaches no threshold may come back as 0.
  double iou(Measured& prediction, Measured& object) {
    const Extent& a = prediction.extent;
    const Extent& b = object.extent;
    const bool crowd = is_crowd(object);
    if (!a.meets(b) || iou_of(min_of(a.area, b.area), a, b, crowd) < kLeastIous[0]) return 0;
    const int64_t shared = overlap_of(prediction.instance->runs, object.instance->runs);
    const double of_masks = iou_of(shared, a, b, crowd);
    if (!rules_.boundary || crowd || of_masks < kLeastIous[0]) return of_masks;
    const MaskRuns a_boundary = boundary_of(prediction);
    const MaskRuns b_boundary = boundary_of(object);
    return min_of(of_masks,
                  iou_of(overlap_of(a_boundary, b_boundary), extent_of(a_boundary, size_.height),
                         extent_of(b_boundary, size_.height), false));
  }

  // The best candidate comes first. Of two with the same IoU, pycocotools takes the later one.
  void list_candidates(const Instance& instance) {
    candidates_.clear();
    if (objects_.empty()) return;
    Measured prediction = measured(instance);
    for (Measured& object : objects_) {
      const double overlap = iou(prediction, object);
      if (overlap < kLeastIous[0]) continue;
      const auto reached = std::ranges::upper_bound(kLeastIous, overlap) - kLeastIous.begin();
      candidates_.push_back({overlap, &object, static_cast<Thresholds>((1 << reached) - 1)});
    }
    std::ranges::sort(candidates_, std::greater{}, [](const Candidate& candidate) {
      return std::pair(candidate.iou, candidate.object);
    });
  }

  // At each `unmatched` threshold, takes the best free candidate among the objects that must be
  // found, or among the others. A crowd stays free. Returns the thresholds that it matched.
  Thresholds take_objects(int range, bool required, Thresholds& unmatched) {
    const Thresholds before = unmatched;
    for (const Candidate& candidate : candidates_) {
      Measured& object = *candidate.object;
      if (must_be_found(*object.instance, range) != required) continue;
      const Thresholds won = unmatched & candidate.reached & ~object.taken[range];
      unmatched &= ~won;
      if (!is_crowd(object)) object.taken[range] |= won;
    }
    return before & ~unmatched;
  }

  Size size_;
  MatchRules rules_;
  ClassMatches matches_;
  std::vector<Measured> objects_;
  std::vector<Candidate> candidates_;
  Morphology morphology_;
  EdgeList inside_;
};

}  // namespace

std::string match_image(const ScoredImage& image, MatchRules rules) {
  const std::vector<Instance> predictions = list_predictions(image, rules.lvis);
  const std::vector<Instance> objects = list_objects(image, rules.lvis);
  std::span<const Instance> predictions_left = predictions;
  std::span<const Instance> objects_left = objects;
  ClassMatcher matcher(image.size, rules);
  std::string bytes;
  while (!predictions_left.empty() || !objects_left.empty()) {
    const int64_t label = min_of(first_label(predictions_left), first_label(objects_left));
    const std::span<const Instance> ranked = take_class(predictions_left, label);
    const std::span<const Instance> present = take_class(objects_left, label);
    const auto is_among = [label](std::span<const int64_t> labels) {
      return std::ranges::find(labels, label) != labels.end();
    };
    if (!rules.lvis) {
      const int64_t kept = min_of<int64_t>(std::ssize(ranked), kCocoPredictionsPerClass);
      write_matches(label, matcher.match(ranked.first(kept), present, true), bytes);
    } else if (!present.empty() || is_among(image.absent)) {
      write_matches(label, matcher.match(ranked, present, !is_among(image.incomplete)), bytes);
    }
  }
  return bytes;
}

}  // namespace rle::coco
