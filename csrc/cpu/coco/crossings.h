// Warps a whole mask with one walk along its outline. See core/coco/affine.h.
#pragma once

#include <numeric>
#include <vector>

#include "core/coco/affine.h"
#include "core/coco/edge_list.h"

namespace rle::cpu {

// One thread's memory for the places where output columns cross an outline.
class Crossings {
 public:
  [[gnu::flatten]] void warp(const coco::Affine& affine, int64_t mask, coco::Size size,
                             coco::EdgeList& edges) {
    found_.clear();
    const coco::Warp map = affine.warp(mask, size);
    map.trace(affine.masks[mask], {0, size.width}, [&](int64_t column, int64_t row) {
      found_.push_back({static_cast<uint32_t>(column), static_cast<uint32_t>(row)});
    });
    if (found_.empty()) return;
    sort_by_column();
    coco::EdgeSink sink(edges);
    int64_t edge = 0;
    for (const Crossing crossing : found_) {
      edge = max_of(edge, crossing.column * size.height + crossing.row);
      sink.toggle(edge);
    }
  }

 private:
  struct Crossing {
    uint32_t column;
    uint32_t row;
  };

  // A radix sort, which keeps the order within each column. Most masks need only one digit.
  void sort_by_column() {
    constexpr int kDigitBits = 11;
    constexpr uint32_t kDigitMask = (1U << kDigitBits) - 1;
    uint32_t first = UINT32_MAX;
    uint32_t last = 0;
    for (const Crossing crossing : found_) {
      first = min_of(first, crossing.column);
      last = max_of(last, crossing.column);
    }
    sorted_.resize(found_.size());
    const uint64_t span = last - first;
    for (int shift = 0; span >> shift != 0; shift += kDigitBits) {
      const auto digit = [&](Crossing crossing) {
        return (crossing.column - first) >> shift & kDigitMask;
      };
      next_.assign(min_of<uint64_t>(span >> shift, kDigitMask) + 1, 0);
      for (const Crossing crossing : found_) ++next_[digit(crossing)];
      std::exclusive_scan(next_.begin(), next_.end(), next_.begin(), size_t{0});
      for (const Crossing crossing : found_) sorted_[next_[digit(crossing)]++] = crossing;
      found_.swap(sorted_);
    }
  }

  std::vector<Crossing> found_;
  std::vector<Crossing> sorted_;
  std::vector<size_t> next_;
};

}  // namespace rle::cpu
