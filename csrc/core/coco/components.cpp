#include "core/coco/components.h"

#include <algorithm>
#include <numeric>

#include "core/coco/merge.h"

namespace rle::coco {

void Components::label(MaskRuns runs, Size size, bool diagonal) {
  pieces_.clear();
  sets_.clear();
  const int64_t reach = diagonal ? 1 : 0;
  Range last{0, 0};  // The pieces of the previous columns.
  for_each_column(runs, size, {0, size.width}, [&](const Columns& column) {
    const int64_t first = std::ssize(pieces_);
    if (!last.empty() && pieces_.back().columns.end != column.range.begin) last = {first, first};
    for (int64_t run = 0; run < column.runs.count; ++run) {
      const Range rows = column.rows(run);
      pieces_.push_back({column.range, rows});
      sets_.add();
      while (!last.empty() && pieces_[last.begin].rows.end + reach <= rows.begin) ++last.begin;
      for (int64_t other = last.begin;
           other < last.end && pieces_[other].rows.begin < rows.end + reach; ++other) {
        sets_.unite(other, first + run);
      }
    }
    last = {first, std::ssize(pieces_)};
  });

  parts_.clear();
  labels_.resize(pieces_.size());
  for (int64_t index = 0; index < std::ssize(pieces_); ++index) {
    const int64_t root = sets_.root(index);
    if (root == index) parts_.emplace_back();
    labels_[index] = root == index ? std::ssize(parts_) - 1 : labels_[root];
    const auto [columns, rows] = pieces_[index];
    Part& part = parts_[labels_[index]];
    part.area += (columns.end - columns.begin) * (rows.end - rows.begin);
    part.first_pixel = min_of(part.first_pixel, rows.begin * size.width + columns.begin);
    part.on_border |= columns.begin == 0 || columns.end == size.width || rows.begin == 0 ||
                      rows.end == size.height;
    ++part.pieces;
  }
}

template <class Keeps>
void Components::add_parts(int64_t height, const Keeps& keeps, EdgeList& edges) const {
  EdgeSink sink(edges);
  for (size_t index = 0; index < pieces_.size(); ++index) {
    if (keeps(parts_[labels_[index]]))
      add_rectangle(sink, height, pieces_[index].columns, pieces_[index].rows);
  }
}

void Components::split(MaskRuns runs, Size size, bool diagonal, EdgeList& edges,
                       std::vector<int64_t>& ends) {
  label(runs, size, diagonal);
  if (parts_.size() == 1) {
    edges.add_mask(runs);
    return ends.push_back(edges.size());
  }
  order_.resize(parts_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int64_t part) { return parts_[part].first_pixel; });
  // A counting sort, after which each part's `pieces` is where its pieces end in `grouped_`.
  int64_t total = 0;
  for (const int64_t part : order_) total += std::exchange(parts_[part].pieces, total);
  grouped_.resize(pieces_.size());
  for (int64_t index = 0; index < total; ++index) grouped_[parts_[labels_[index]].pieces++] = index;
  int64_t next = 0;
  for (const int64_t part : order_) {
    for (EdgeSink sink(edges); next < parts_[part].pieces; ++next) {
      const Piece& piece = pieces_[grouped_[next]];
      add_rectangle(sink, size.height, piece.columns, piece.rows);
    }
    ends.push_back(edges.size());
  }
}

void Components::remove_small(MaskRuns runs, Size size, bool diagonal, int64_t min_area,
                              EdgeList& edges) {
  label(runs, size, diagonal);
  const auto keeps = [min_area](const Part& part) { return part.area >= min_area; };
  if (std::ranges::all_of(parts_, keeps)) return edges.add_mask(runs);
  add_parts(size.height, keeps, edges);
}

void Components::fill_holes(MaskRuns runs, Size size, bool diagonal, int64_t max_area,
                            EdgeList& edges) {
  // Background that reaches the top or bottom border is no hole, so a hole needs two runs in a
  // column.
  bool may_have_holes = false;
  for_each_column(runs, size, {0, size.width},
                  [&](const Columns& column) { may_have_holes |= column.runs.count > 1; });
  if (!may_have_holes) return edges.add_mask(runs);
  const int64_t pixels = size.height * size.width;
  background_.clear();
  combine_masks(runs, {}, Logic::kNot, pixels, background_);
  label(background_.only_mask(), size, diagonal);
  holes_.clear();
  add_parts(
      size.height,
      [max_area](const Part& part) { return !part.on_border && part.area <= max_area; }, holes_);
  combine_masks(runs, holes_.only_mask(), Logic::kOr, pixels, edges);
}

void Components::remove_small_regions(MaskRuns runs, Size size, int64_t min_area, EdgeList& edges) {
  const int64_t pixels = size.height * size.width;
  if (pixels == 0) return;
  background_.clear();
  combine_masks(runs, {}, Logic::kNot, pixels, background_);
  holes_.clear();
  remove_small(background_.only_mask(), size, true, min_area, holes_);
  filled_.clear();
  combine_masks(holes_.only_mask(), {}, Logic::kNot, pixels, filled_);

  label(filled_.only_mask(), size, true);
  if (parts_.empty()) return;
  const Part* largest = &*std::ranges::min_element(
      parts_, {}, [](const Part& part) { return std::pair(-part.area, part.first_pixel); });
  add_parts(
      size.height, [=](const Part& part) { return part.area >= min_area || &part == largest; },
      edges);
}

}  // namespace rle::coco
