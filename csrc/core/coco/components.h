// The connected parts of one mask in host memory, found by union-find over its runs.
#pragma once

#include <vector>

#include "core/coco/columns.h"
#include "core/coco/edge_list.h"

namespace rle::coco {

// A run within one column, or neighbouring columns that are all foreground.
struct Piece {
  Range columns;
  Range rows;
};

class DisjointSets {
 public:
  void clear() { parents_.clear(); }
  void add() { parents_.push_back(std::ssize(parents_)); }

  // The least member of the set.
  int64_t root(int64_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  // Returns whether the two were in different sets.
  bool unite(int64_t a, int64_t b) {
    a = root(a);
    b = root(b);
    parents_[max_of(a, b)] = min_of(a, b);
    return a != b;
  }

 private:
  std::vector<int64_t> parents_;
};

// Keeps its memory from one mask to the next. With `diagonal`, pixels that share a corner touch.
class Components {
 public:
  // Adds each part as a mask of its own, and its end among the edges to `ends`. They come in the
  // order of their first pixels, row by row, as scipy.ndimage numbers them.
  void split(MaskRuns runs, Size size, bool diagonal, EdgeList& edges, std::vector<int64_t>& ends);

  // These add a mask to the list.
  void remove_small(MaskRuns runs, Size size, bool diagonal, int64_t min_area, EdgeList& edges);
  void fill_holes(MaskRuns runs, Size size, bool diagonal, int64_t max_area, EdgeList& edges);
  // SAM's clean-up, in which corners touch. It fills the parts of the background that are smaller
  // than `min_area`, and then drops the parts of the foreground that are, except for the largest.
  void remove_small_regions(MaskRuns runs, Size size, int64_t min_area, EdgeList& edges);

 private:
  struct Part {
    int64_t area = 0;
    int64_t first_pixel = kInt64Max;  // Row by row.
    int64_t pieces = 0;
    bool on_border = false;
  };

  void label(MaskRuns runs, Size size, bool diagonal);

  template <class Keeps>
  void add_parts(int64_t height, const Keeps& keeps, EdgeList& edges) const;

  std::vector<Piece> pieces_;
  std::vector<int64_t> labels_;  // Each piece's part.
  std::vector<Part> parts_;
  DisjointSets sets_;
  std::vector<int64_t> order_;
  std::vector<int64_t> grouped_;
  EdgeList background_;
  EdgeList holes_;
  EdgeList filled_;
};

}  // namespace rle::coco
