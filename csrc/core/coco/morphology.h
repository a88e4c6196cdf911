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

 private:
  struct Change {
    int64_t column;
    Range rows;
  };

  void list_changes(MaskRuns runs, int64_t height);
  void wrap_changes(int64_t width);

  // Combines `runs_` with itself, shifted by 1 to `columns` columns.
  template <class Join>
  void sweep(int64_t height, int64_t columns, const Join& join);

  std::vector<Change> changes_;
  std::vector<int64_t> starts_;
  std::vector<Range> runs_;
  std::vector<Range> next_runs_;
};

}  // namespace rle::coco
