// Steps on one mask in host memory, which look across its columns. Each adds a mask to the list.
#pragma once

#include <vector>

#include "core/coco/columns.h"
#include "core/coco/edge_list.h"

namespace rle::coco {

// Keeps its memory from one mask to the next.
class Morphology {
 public:
  void transpose(MaskRuns runs, Size size, EdgeList& edges);

  // Both use a square of side 2 * radius + 1, and treat pixels outside the mask as background.
  void dilate(MaskRuns runs, Size size, int64_t radius, EdgeList& edges);
  void erode(MaskRuns runs, Size size, int64_t radius, EdgeList& edges);

  // Both use the offsets with dx * dx + dy * dy <= radius * radius.
  void dilate_by_disk(MaskRuns runs, Size size, int64_t radius, EdgeList& edges);
  void erode_by_disk(MaskRuns runs, Size size, int64_t radius, EdgeList& edges);

 private:
  struct Change {
    int64_t column;
    Range rows;
  };

  void list_changes(MaskRuns runs, int64_t height);
  void wrap_changes(int64_t width);

  // Sets `runs_` to the mask with `rows` more pixels at both ends of each run of a column. A
  // negative number takes pixels away.
  void stretch(MaskRuns runs, Size size, int64_t rows);

  // Combines `runs_` with itself, shifted by 1 to `columns` columns.
  template <class Join>
  void sweep(int64_t height, int64_t columns, const Join& join);

  // `sign` is 1 to dilate and -1 to erode.
  template <class Join>
  void apply_disk(MaskRuns runs, Size size, int64_t radius, int sign, const Join& join,
                  EdgeList& edges);

  std::vector<Change> changes_;
  std::vector<int64_t> starts_;
  std::vector<Range> runs_;
  std::vector<Range> next_runs_;
  std::vector<Range> joined_;
};

}  // namespace rle::coco
