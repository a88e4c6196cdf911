// Parses COCO's dicts into edges.
#pragma once

#include "python/coco/objects.h"

namespace rle::python {

// Masks end to end, in memory of their own.
struct ParsedMasks {
  coco::EdgeList edges;
  std::vector<int64_t> offsets;

  coco::MaskList list() const {
    return {edges.data(), edges.size(), offsets.data(), std::ssize(offsets) - 1};
  }
};

// Takes the fields out of one dict or a sequence of them. Their counts are then parsed without the
// GIL, unless they are too short for that to pay.
class DictParser {
 public:
  // Errors name the argument `name`, which must outlive the parser.
  DictParser(py::handle objects, std::string_view name);

  bool single() const { return single_; }
  int64_t count() const { return std::ssize(rles_); }
  coco::Size size(int64_t mask) const { return {rles_[mask].height, rles_[mask].width}; }

  // Refuses masks that differ from `wanted` in size, or by default from the first.
  coco::Size common_size(std::optional<coco::Size> wanted = {}) const;

  ParsedMasks parse_all() const;

  // Calls visit(mask, runs), which must not touch Python. One mask at a time stays in the cache.
  template <class Visit>
  void parse_each(const Visit& visit) const {
    coco::EdgeList edges;
    for_each([&](int64_t mask) {
      edges.clear();
      rles_[mask].read(edges);
      visit(mask, edges.only_mask());
    });
  }

 private:
  template <class Body>
  void for_each(const Body& body) const {
    constexpr int64_t kFewEdges = 1 << 14;
    std::optional<py::gil_scoped_release> unlocked;
    if (max_edges_ > kFewEdges) unlocked.emplace();
    for_each_mask(count(), name_, body);
  }

  std::string_view name_;
  bool single_;
  std::vector<Rle> rles_;
  int64_t max_edges_ = 0;
};

}  // namespace rle::python
