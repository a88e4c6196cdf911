#include "core/coco/morphology.h"

#include <algorithm>
#include <cmath>

#include "core/coco/generators.h"

namespace rle::coco {
namespace {

// Adds a run that begins no earlier than the last one.
void append(std::vector<Range>& runs, Range run) {
  if (!runs.empty() && run.begin <= runs.back().end) {
    runs.back().end = max_of(runs.back().end, run.end);
  } else {
    runs.push_back(run);
  }
}

// A sink that calls `append` for each run.
struct Appender {
  std::vector<Range>& runs;

  void add(int64_t begin, int64_t end) const { append(runs, {begin, end}); }
};

// This and the next combine `runs` with `others`, which they shift by `shift` pixels. For a union,
// neither list may be empty.
void unite_shifted(const std::vector<Range>& runs, const std::vector<Range>& others, int64_t shift,
                   std::vector<Range>& out) {
  out.resize(runs.size() + others.size());
  Range* next = out.data();
  Range open = runs[0].begin <= others[0].begin + shift ? runs[0] : others[0].shifted(shift);
  const auto take = [&](Range run) {
    if (run.begin > open.end) *next++ = std::exchange(open, run);
    open.end = max_of(open.end, run.end);
  };
  auto pending = runs.begin();
  for (const Range& other : others) {
    const Range run = other.shifted(shift);
    for (; pending != runs.end() && pending->begin <= run.begin; ++pending) take(*pending);
    take(run);
  }
  for (; pending != runs.end(); ++pending) take(*pending);
  *next++ = open;
  out.resize(next - out.data());
}

void intersect_shifted(const std::vector<Range>& runs, const std::vector<Range>& others,
                       int64_t shift, std::vector<Range>& out) {
  out.resize(runs.size() + others.size());
  Range* next = out.data();
  for (auto unshifted = runs.begin(), shifting = others.begin();
       unshifted != runs.end() && shifting != others.end();) {
    const Range run = shifting->shifted(shift);
    const Range both = unshifted->within(run);
    *next = both;
    next += both.empty() ? 0 : 1;
    ++(unshifted->end <= run.end ? unshifted : shifting);
  }
  out.resize(next - out.data());
}

// How far a disk reaches along one axis, at `offset` from its centre along the other.
int64_t reach_of_disk(uint64_t radius, uint64_t offset) {
  const uint64_t square = radius * radius - offset * offset;
  auto root = min_of(static_cast<uint64_t>(std::sqrt(static_cast<double>(square))) + 1, radius);
  while (root * root > square) --root;
  return static_cast<int64_t>(root);
}

// Shifts runs back by `by` pixels, and drops what then lies outside the mask.
void add_shifted(const std::vector<Range>& runs, int64_t by, Size size, EdgeList& edges) {
  EdgeSink sink(edges);
  for (const Range run : runs) {
    const Range kept = run.shifted(-by).within({0, size.height * size.width});
    if (!kept.empty()) sink.add(kept.begin, kept.end);
  }
}

}  // namespace

// The pixels that differ from their left neighbour are the XOR of the mask and a copy of it that is
// shifted by one column.
void Morphology::list_changes(MaskRuns runs, int64_t height) {
  changes_.clear();
  const int64_t count = 2 * runs.count;
  int64_t unshifted = 0;
  int64_t later = 0;
  const auto next_edge = [&] {
    const int64_t shifted = runs.edges[min_of(later, count - 1)] + height;
    if (unshifted < count && runs.edges[unshifted] <= shifted)
      return int64_t{runs.edges[unshifted++]};
    ++later;
    return shifted;
  };
  for (int64_t column = 0, origin = 0; later < count;) {
    int64_t begin = next_edge();
    for (const int64_t end = next_edge(); begin < end;) {
      if (begin - origin >= height) {
        column = begin - origin < 2 * height ? column + 1 : begin / height;
        origin = column * height;
      }
      const int64_t stop = min_of(end, origin + height);
      changes_.push_back({column, {begin - origin, stop - origin}});
      begin = stop;
    }
  }
}

// In the result, the first pixel of a row follows the last of the row above. So the changes behind
// the last column belong to the first, a row down, where two at one pixel cancel.
void Morphology::wrap_changes(int64_t width) {
  const auto behind = std::ranges::partition_point(
      changes_, [width](const Change& change) { return change.column < width; });
  if (behind == changes_.end()) return;
  const auto others = std::ranges::partition_point(
      changes_, [](const Change& change) { return change.column == 0; });
  std::vector<int64_t> borders;
  for (auto current = changes_.begin(); current != others; ++current) {
    borders.insert(borders.end(), {current->rows.begin, current->rows.end});
  }
  const int64_t middle = std::ssize(borders);
  for (auto current = behind; current != changes_.end(); ++current) {
    borders.insert(borders.end(), {current->rows.begin + 1, current->rows.end + 1});
  }
  std::ranges::inplace_merge(borders, borders.begin() + middle);
  std::vector<Change> first;
  for (size_t index = 0; index < borders.size(); index += 2) {
    const Range rows{borders[index], borders[index + 1]};
    if (!rows.empty()) first.push_back({0, rows});
  }
  const int64_t replaced = others - changes_.begin();
  changes_.erase(behind, changes_.end());
  changes_.erase(changes_.begin(), changes_.begin() + replaced);
  changes_.insert(changes_.begin(), first.begin(), first.end());
}

// Each pixel that differs from its left neighbour is an edge of the result. Those pixels are listed
// by column, and then sorted by row.
void Morphology::transpose(MaskRuns runs, Size size, EdgeList& edges) {
  if (runs.count == 0 || size.height == 0) return;
  if (size.height == 1 || size.width == 1) return edges.add_mask(runs);
  list_changes(runs, size.height);
  wrap_changes(size.width);
  Range rows{size.height, 0};
  int64_t total = 0;
  for (const Change& change : changes_) {
    rows = {min_of(rows.begin, change.rows.begin), max_of(rows.end, change.rows.end)};
    total += change.rows.end - change.rows.begin;
  }
  if (total == 0) return;
  uint32_t* const sorted = edges.room(total);
  const auto for_each_edge = [&](const auto& visit) {
    for (const Change change : changes_) {
      for (int64_t row = change.rows.begin; row < change.rows.end; ++row) {
        visit(row, static_cast<uint32_t>(row * size.width + change.column));
      }
    }
  };
  // The rows far outnumber the edges, so a counting sort would be slower.
  if (rows.end - rows.begin > 16 * total) {
    uint32_t* next = sorted;
    for_each_edge([&](int64_t /*row*/, uint32_t edge) { *next++ = edge; });
    std::sort(sorted, sorted + total);
  } else {
    starts_.assign(rows.end - rows.begin + 1, 0);
    for (const Change& change : changes_) {
      ++starts_[change.rows.begin - rows.begin];
      --starts_[change.rows.end - rows.begin];
    }
    int64_t in_row = 0;
    int64_t before = 0;
    for (int64_t& start : starts_) {
      in_row += start;
      start = std::exchange(before, before + in_row);
    }
    for_each_edge([starts = starts_.data(), sorted, first = rows.begin](
                      int64_t row, uint32_t edge) { sorted[starts[row - first]++] = edge; });
  }
  edges.commit(total);
}

// Each turn doubles the number of columns that are covered.
template <class Join>
void Morphology::sweep(int64_t height, int64_t columns, const Join& join) {
  for (int64_t covered = 0; covered < columns && !runs_.empty();) {
    const int64_t step = min_of(covered + 1, columns - covered);
    join(runs_, runs_, step * height, next_runs_);
    runs_.swap(next_runs_);
    covered += step;
  }
}

void Morphology::stretch(MaskRuns runs, Size size, int64_t rows) {
  runs_.clear();
  const Appender appender{runs_};
  for_each_piece(runs, size, {0, size.width}, [&](Range columns, Range piece) {
    const Range stretched = Range{piece.begin - rows, piece.end + rows}.within({0, size.height});
    add_rectangle(appender, size.height, columns, stretched);
  });
}

void Morphology::dilate(MaskRuns runs, Size size, int64_t radius, EdgeList& edges) {
  const int64_t across = min_of(radius, size.width);
  stretch(runs, size, min_of(radius, size.height));
  sweep(size.height, 2 * across, unite_shifted);
  add_shifted(runs_, across * size.height, size, edges);
}

void Morphology::erode(MaskRuns runs, Size size, int64_t radius, EdgeList& edges) {
  if (radius >= min_of(size.height, size.width)) return;
  stretch(runs, size, -radius);
  sweep(size.height, 2 * radius, intersect_shifted);
  add_shifted(runs_, radius * size.height, size, edges);
}

// A disk is a row of upright bands, in each of which all columns have one height. A band is a
// rectangle, and so acts as a square does. Each band but the middle one has a mirror image.
template <class Join>
void Morphology::apply_disk(MaskRuns runs, Size size, int64_t radius, int sign, const Join& join,
                            EdgeList& edges) {
  const int64_t across = min_of(radius, size.width);
  int64_t middle = 0;  // `joined_` lies this many columns to the right of the result.
  for (int64_t first = 0; first <= across;) {
    const int64_t rows = min_of(reach_of_disk(radius, first), size.height);
    const int64_t last = min_of(reach_of_disk(radius, rows), across);
    stretch(runs, size, sign * rows);
    sweep(size.height, first == 0 ? 2 * last : last - first, join);
    if (runs_.empty()) return;
    if (first == 0) {
      middle = last;
      joined_.swap(runs_);
    } else {
      join(joined_, runs_, (middle + first) * size.height, next_runs_);
      join(next_runs_, runs_, (middle - last) * size.height, joined_);
    }
    first = last + 1;
  }
  add_shifted(joined_, middle * size.height, size, edges);
}

void Morphology::dilate_by_disk(MaskRuns runs, Size size, int64_t radius, EdgeList& edges) {
  // No two pixels are further apart than this, and its square fits in 64 bits.
  apply_disk(runs, size, min_of(radius, kMaxPixels), 1, unite_shifted, edges);
}

void Morphology::erode_by_disk(MaskRuns runs, Size size, int64_t radius, EdgeList& edges) {
  if (radius >= min_of(size.height, size.width)) return;
  apply_disk(runs, size, radius, -1, intersect_shifted, edges);
}

}  // namespace rle::coco
