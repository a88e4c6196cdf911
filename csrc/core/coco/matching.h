// Matches the predictions of one image to its objects, by the rules of COCO or of LVIS.
//
// Matching needs only one image, and leaves a few bytes for each prediction. core/coco/precision.h
// turns those of many images into scores.
#pragma once

#include <span>
#include <string>

#include "core/coco/columns.h"

namespace rle::coco {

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

// Returns the bytes of Note [Match records] in core/coco/matches.h. Refuses scores that are NaN,
// and areas that are negative or not finite.
std::string match_image(const ScoredImage& image, MatchRules rules);

}  // namespace rle::coco
