#include "core/overlap.h"

#include <algorithm>
#include <numeric>

namespace rle {
namespace {

// The set of sums c1 * x1 + c2 * x2 + ..., where each x is an integer from 0 to its own bound. With
// strides as coefficients, these are a tensor's offsets. Overlap is thus a bounded Diophantine
// equation, as in NumPy's shares_memory.
class Sums {
 public:
  void add(int64_t coefficient, int64_t bound) {
    if (coefficient > 0 && bound > 0) terms_[size_++] = {coefficient, bound, 0, 0};
  }

  void add(const Layout& layout, int width) {
    for (int dim = 0; dim < layout.rank; ++dim) {
      if (layout.sizes[dim] > 1) add(layout.strides[dim] * width, layout.sizes[dim] - 1);
    }
  }

  // Whether any sum lies in [low, high].
  bool any_within(int64_t low, int64_t high) {
    std::ranges::sort(terms_, terms_ + size_, {}, &Term::coefficient);
    merge();
    int64_t reach = 0;
    int64_t divisor = 0;
    for (Term& term : std::span(terms_, size_)) {
      term.reach_below = reach;
      term.divisor = divisor = std::gcd(divisor, term.coefficient);
      reach += term.coefficient * term.bound;
    }
    return search(size_, low, high);
  }

 private:
  struct Term {
    int64_t coefficient;
    int64_t bound;
    int64_t reach_below;  // The greatest sum of the terms before it.
    int64_t divisor;      // The GCD of the coefficients up to and including this one.
  };

  // Merges two terms if their sums form one arithmetic progression, as the rows of two views of one
  // matrix do. This keeps the search short.
  void merge() {
    int kept = 0;
    for (const Term term : std::span(terms_, size_)) {
      Term* into = std::find_if(terms_, terms_ + kept, [&](const Term& lower) {
        return term.coefficient % lower.coefficient == 0 &&
               term.coefficient / lower.coefficient <= lower.bound + 1;
      });
      if (into == terms_ + kept) {
        terms_[kept++] = term;
      } else {
        into->bound += term.coefficient / into->coefficient * term.bound;
      }
    }
    size_ = kept;
  }

  // Depth-first search over the first `size` terms. For the largest, it tries each x from which the
  // smaller terms could still reach [low, high].
  bool search(int size, int64_t low, int64_t high) const {
    low = max_of<int64_t>(low, 0);
    if (high < low) return false;
    if (size == 0) return low == 0;
    const Term& term = terms_[size - 1];
    if (high - high % term.divisor < low) return false;
    const int64_t first = ceil_div(max_of<int64_t>(low - term.reach_below, 0), term.coefficient);
    const int64_t last = min_of(high / term.coefficient, term.bound);
    for (int64_t x = first; x <= last; ++x) {
      if (search(size - 1, low - x * term.coefficient, high - x * term.coefficient)) return true;
    }
    return false;
  }

  Term terms_[2 * kMaxRank];
  int size_ = 0;
};

}  // namespace

int64_t extent_of(const Layout& layout) {
  if (layout.sizes[0] == 0) return 0;
  int64_t extent = 1;
  for (int dim = 0; dim < layout.rank; ++dim) {
    extent += (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  return extent;
}

bool overlaps_itself(const Layout& layout) {
  int order[kMaxRank] = {};
  std::iota(order, order + layout.rank, 0);
  std::sort(order, order + layout.rank,
            [&](int a, int b) { return layout.strides[a] < layout.strides[b]; });
  if (layout.strides[order[0]] == 0) return true;

  // Two elements share an address if a move along one dim can be undone along the dims with smaller
  // strides. Each of those indices changes by -(size - 1) to size - 1. Sums takes no negative x, so
  // the ranges are shifted to start at 0, which adds `reach` to the target.
  Sums inner_dims;
  int64_t reach = 0;
  for (const int dim : std::span(order, layout.rank)) {
    const int64_t stride = layout.strides[dim];
    const int64_t bound = layout.sizes[dim] - 1;
    if (bound > 0 && stride <= reach) {
      Sums moves = inner_dims;
      moves.add(stride, bound - 1);
      if (moves.any_within(reach - stride, reach - stride)) return true;
    }
    inner_dims.add(stride, 2 * bound);
    reach += stride * bound;
  }
  return false;
}

bool overlap(const Footprint& a, const Footprint& b) {
  const auto begin_of = [](const Footprint& f) { return reinterpret_cast<intptr_t>(f.data); };
  const auto end_of = [&](const Footprint& f) {
    return begin_of(f) + extent_of(f.layout) * f.width;
  };
  if (max_of(begin_of(a), begin_of(b)) >= min_of(end_of(a), end_of(b))) return false;

  // Measure a's offsets up from its first byte, and b's down from its last. A byte is in both if
  // the two offsets sum to the distance between those ends. Any byte of an element counts, so the
  // target is a range.
  Sums offsets;
  offsets.add(a.layout, a.width);
  offsets.add(b.layout, b.width);
  const int64_t distance = end_of(b) - 1 - begin_of(a);
  return offsets.any_within(distance - (a.width - 1) - (b.width - 1), distance);
}

}  // namespace rle
