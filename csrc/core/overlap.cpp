#include "core/overlap.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace rle {
namespace {

// Calls visit(offset) for each element, until it returns true.
template <class Visit>
bool any_offset(const Layout& layout, int dim, int64_t base, const Visit& visit) {
  const int64_t size = layout.strides[dim] == 0 ? 1 : layout.sizes[dim];
  for (int64_t index = 0; index < size; ++index) {
    const int64_t offset = base + index * layout.strides[dim];
    if (dim == 0 ? visit(offset) : any_offset(layout, dim - 1, offset, visit)) return true;
  }
  return false;
}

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

  int64_t extent = 1;
  bool nested = true;
  for (const int dim : std::span(order, layout.rank)) {
    nested = nested && layout.strides[dim] >= extent;
    extent += (layout.sizes[dim] - 1) * layout.strides[dim];
  }
  if (nested) return false;

  std::vector<bool> seen(extent);
  return any_offset(layout, layout.rank - 1, 0, [&](int64_t offset) {
    const bool again = seen[offset];
    seen[offset] = true;
    return again;
  });
}

bool overlap(const Footprint& a, const Footprint& b) {
  const auto begin_of = [](const Footprint& f) { return reinterpret_cast<intptr_t>(f.data); };
  const auto end_of = [&](const Footprint& f) {
    return begin_of(f) + extent_of(f.layout) * f.width;
  };
  const int64_t begin = greater(begin_of(a), begin_of(b));
  const int64_t end = lesser(end_of(a), end_of(b));
  if (begin >= end) return false;
  if (a.layout.contiguous() && b.layout.contiguous()) return true;

  // Both are made of whole units of this many bytes.
  const int64_t unit = std::gcd<int64_t>(lesser(a.width, b.width), begin_of(a) - begin_of(b));
  const auto any_unit = [&](const Footprint& f, const auto& visit) {
    return any_offset(f.layout, f.layout.rank - 1, 0, [&](int64_t offset) {
      const int64_t first = begin_of(f) + offset * f.width;
      for (int64_t at = greater(first, begin); at < lesser(first + f.width, end); at += unit) {
        if (visit((at - begin) / unit)) return true;
      }
      return false;
    });
  };
  std::vector<bool> taken((end - begin) / unit);
  any_unit(a, [&](int64_t index) {
    taken[index] = true;
    return false;
  });
  return any_unit(b, [&](int64_t index) -> bool { return taken[index]; });
}

}  // namespace rle
