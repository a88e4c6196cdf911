// The masks that non-maximum suppression has kept, found by where they lie.
//
// All masks are the leaves of a binary tree, sorted by group and then along a Z-shaped curve. Each
// node bounds the survivors below it, so a search skips the survivors of other groups or places.
#pragma once

#include <algorithm>
#include <bit>
#include <tuple>
#include <vector>

#include "core/coco/kernels.h"

namespace rle::cpu {

class Survivors {
 public:
  // With `anywhere`, a search also finds the masks of a group whose boxes do not meet.
  Survivors(const coco::RankedMasks& ranked, bool anywhere)
      : ranked_(ranked),
        anywhere_(anywhere),
        leaves_(std::bit_ceil(static_cast<uint64_t>(ranked.count()))),
        nodes_(2 * leaves_),
        sorted_(ranked.count()),
        leaf_of_(ranked.count()) {
    for (int64_t rank = 0; rank < ranked.count(); ++rank) {
      const coco::Extent& extent = ranked.extent(rank);
      sorted_[rank] = {ranked.group(rank), spread(extent.left) << 1 | spread(extent.top), rank};
    }
    std::ranges::sort(sorted_);
    for (size_t leaf = 0; leaf < sorted_.size(); ++leaf)
      leaf_of_[std::get<2>(sorted_[leaf])] = leaf;
  }

  void add(int64_t rank) {
    added_.push_back(rank);
    const coco::Extent& extent = ranked_.extent(rank);
    const int64_t group = ranked_.group(rank);
    for (size_t index = leaves_ + leaf_of_[rank]; index > 0; index /= 2) {
      Node& node = nodes_[index];
      node = {min_of(node.first_group, group),
              max_of(node.last_group, group),
              {min_of(node.columns.begin, extent.left), max_of(node.columns.end, extent.right)},
              {min_of(node.rows.begin, extent.top), max_of(node.rows.end, extent.bottom)}};
    }
  }

  // Whether test(survivor) holds for the rank of any survivor. Survivors may be skipped if their
  // group or box does not meet that of `rank`.
  template <class Test>
  bool any_near(int64_t rank, const Test& test) const {
    if (added_.size() <= kFew) return std::ranges::any_of(added_, test);
    const coco::Extent extent = ranked_.extent(rank);
    const int64_t group = ranked_.group(rank);
    for (size_t index = 1;;) {
      const Node& node = nodes_[index];
      const bool near = node.first_group <= group && group <= node.last_group &&
                        (anywhere_ || (!node.columns.within({extent.left, extent.right}).empty() &&
                                       !node.rows.within({extent.top, extent.bottom}).empty()));
      if (near && index < leaves_) {
        index *= 2;
        continue;
      }
      if (near && test(std::get<2>(sorted_[index - leaves_]))) return true;
      index >>= std::countr_one(index);  // Up to the nearest node that has a sibling to its right.
      if (index++ == 0) return false;
    }
  }

 private:
  static constexpr size_t kFew = 256;  // Testing this many survivors takes no longer than a search.

  struct Node {
    int64_t first_group = kInt64Max;
    int64_t last_group = -kInt64Max - 1;
    coco::Range columns{kInt64Max, 0};
    coco::Range rows{kInt64Max, 0};
  };

  // Puts a 0 between each two of the low 32 bits.
  static uint64_t spread(int64_t number) {
    uint64_t bits = static_cast<uint32_t>(number);
    for (const int shift : {16, 8, 4, 2, 1}) {
      bits = (bits | bits << shift) & ~uint64_t{0} / ((uint64_t{1} << shift) + 1);
    }
    return bits;
  }

  const coco::RankedMasks& ranked_;
  bool anywhere_;
  size_t leaves_;
  std::vector<Node> nodes_;  // The root is number 1, and the children of i are 2i and 2i + 1.
  std::vector<std::tuple<int64_t, uint64_t, int64_t>> sorted_;  // The group, place and rank.
  std::vector<size_t> leaf_of_;
  std::vector<int64_t> added_;
};

}  // namespace rle::cpu
