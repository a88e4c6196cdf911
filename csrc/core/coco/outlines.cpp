#include "core/coco/outlines.h"

#include "core/coco/components.h"

namespace rle::coco {
namespace {

// Piece i has two sides: 2i runs right along its top, and 2i + 1 left along its bottom. A ring is a
// cycle of sides, with vertical steps between them.
class Tracer {
 public:
  Tracer(MaskRuns runs, Size size) {
    Range last{0, 0};
    for_each_column(runs, size, {0, size.width}, [&](const Columns& column) {
      const bool touches = !pieces_.empty() && pieces_.back().columns.end == column.range.begin;
      for (int64_t run = 0; run < column.runs.count; ++run)
        pieces_.push_back({column.range, column.rows(run)});
      const Range sides{last.end, 2 * std::ssize(pieces_)};
      next_.resize(sides.end);
      if (!touches) link_border(std::exchange(last, {}), {});
      link_border(last, sides);
      last = sides;
    });
    link_border(last, {});
    hang_holes();
  }

  Outlines rings() const {
    Outlines outlines;
    const auto add = [&](int64_t x, int64_t y) {
      outlines.numbers.push_back(static_cast<uint32_t>(x));
      outlines.numbers.push_back(static_cast<uint32_t>(y));
    };
    std::vector<bool> seen(next_.size());
    for (int64_t first = 0; first < std::ssize(next_); ++first) {
      if (seen[first]) continue;
      for (int64_t side = first; !seen[side]; side = next_[side]) {
        seen[side] = true;
        const Range columns = pieces_[side / 2].columns;
        const int64_t x = is_top(side) ? columns.end : columns.begin;
        const int64_t next_side = next_[side];
        const int64_t first_point = std::ssize(outlines.numbers) / 2;
        if (row_of(next_side) != row_of(side) || is_top(next_side) != is_top(side))
          add(x, row_of(side));
        if (row_of(next_side) != row_of(side)) add(x, row_of(next_side));
        if (!cut_follows_[side]) continue;
        for (int64_t point = first_point; point < std::ssize(outlines.numbers) / 2; ++point) {
          outlines.cut_ends.push_back(point);
        }
      }
      outlines.ends.push_back(std::ssize(outlines.numbers));
    }
    return outlines;
  }

 private:
  static bool is_top(int64_t side) { return side % 2 == 0; }

  int64_t row_of(int64_t side) const {
    return is_top(side) ? pieces_[side / 2].rows.begin : pieces_[side / 2].rows.end;
  }

  // The sides that meet a border between columns pair up in the order of their rows. Where pieces
  // touch at a corner, the bottom comes first, which keeps them apart.
  void link_border(Range left, Range right) {
    const auto key = [&](int64_t side) { return 2 * row_of(side) + (is_top(side) ? 1 : 0); };
    while (!left.empty() || !right.empty()) {
      int64_t arriving = 0;
      int64_t leaving = 0;
      for (int turn = 0; turn < 2 && (!left.empty() || !right.empty()); ++turn) {
        const bool from_left =
            right.empty() || (!left.empty() && key(left.begin) <= key(right.begin));
        const int64_t side = from_left ? left.begin++ : right.begin++;
        (is_top(side) == from_left ? arriving : leaving) = side;
      }
      next_[arriving] = leaving;
    }
  }

  // A piece whose top and bottom lie on different cycles joins them by a cut along its left side.
  void hang_holes() {
    const int64_t sides = std::ssize(next_);
    std::vector<int64_t> previous(sides);
    cut_follows_.resize(sides);
    DisjointSets cycles;
    for (int64_t side = 0; side < sides; ++side) cycles.add();
    for (int64_t side = 0; side < sides; ++side) {
      previous[next_[side]] = side;
      cycles.unite(side, next_[side]);
    }
    for (int64_t top = 0; top < sides; top += 2) {
      if (!cycles.unite(top, top + 1)) continue;
      const int64_t before = std::exchange(previous[top], top + 1);
      const int64_t after = std::exchange(next_[top + 1], top);
      next_[before] = after;
      previous[after] = before;
      cut_follows_[before] = cut_follows_[top + 1] = true;
    }
  }

  std::vector<Piece> pieces_;
  std::vector<int64_t> next_;
  std::vector<bool> cut_follows_;  // True if the step after a side runs along a cut.
};

}  // namespace

Outlines trace_outlines(MaskRuns runs, Size size) { return Tracer(runs, size).rings(); }

}  // namespace rle::coco
