// Makes masks on torch's threads, and joins their edges.
#pragma once

#include <algorithm>
#include <vector>

#include "core/coco/edge_list.h"
#include "core/coco/kernels.h"
#include "cpu/parallel.h"

namespace rle::cpu {

// The masks that a number of tasks have made. A task may make any number of masks.
class Collected {
 public:
  // `start_part()` gives each thread its worker, which is called as worker(task, edges, ends). It
  // adds masks to the list, and the end of each to `ends`. All tasks together take as long as
  // moving `bytes`.
  template <class StartPart>
  Collected(const Context& context, int64_t tasks, int64_t bytes, const StartPart& start_part)
      : parts_(clamped<int64_t>(tasks, 1, parts_for(context, bytes, 1))), spans_(tasks) {
    for_each_piece(context, tasks, static_cast<int>(parts_.size()), [&](int part) {
      return [this, part, worker = start_part()](int64_t begin, int64_t end) mutable {
        Part& output = parts_[part];
        for (int64_t task = begin; task < end; ++task) {
          const int64_t first_edge = output.edges.size();
          const int64_t first_mask = std::ssize(output.ends);
          worker(task, output.edges, output.ends);
          spans_[task] = {
              part, {first_edge, output.edges.size()}, {first_mask, std::ssize(output.ends)}};
        }
      };
    });
  }

  int64_t masks_of(int64_t task) const { return spans_[task].masks.end - spans_[task].masks.begin; }

  int64_t masks() const {
    int64_t count = 0;
    for (const Part& part : parts_) count += std::ssize(part.ends);
    return count;
  }

  // Writes masks() + 1 offsets, and calls the allocator once.
  void write(int64_t* offsets, const coco::AllocateEdges& allocate) const {
    int64_t total = 0;
    for (const Part& part : parts_) total += part.edges.size();
    uint32_t* const edges = allocate(total);
    int64_t written = *offsets++ = 0;
    for (const Span& span : spans_) {
      const Part& part = parts_[span.part];
      std::copy(part.edges.data() + span.edges.begin, part.edges.data() + span.edges.end,
                edges + written);
      for (int64_t mask = span.masks.begin; mask < span.masks.end; ++mask) {
        *offsets++ = part.ends[mask] - span.edges.begin + written;
      }
      written += span.edges.end - span.edges.begin;
    }
  }

 private:
  struct alignas(64) Part {
    coco::EdgeList edges;
    std::vector<int64_t> ends;
  };
  struct Span {
    int part;
    coco::Range edges;
    coco::Range masks;
  };

  std::vector<Part> parts_;
  std::vector<Span> spans_;
};

// Collects and writes masks where each task makes exactly one. A worker is then called as
// worker(mask, edges).
template <class StartPart>
void collect_masks(const Context& context, int64_t count, int64_t bytes, int64_t* offsets,
                   const coco::AllocateEdges& allocate, const StartPart& start_part) {
  Collected(context, count, bytes, [&] {
    return [worker = start_part()](int64_t mask, coco::EdgeList& edges,
                                   std::vector<int64_t>& ends) mutable {
      worker(mask, edges);
      ends.push_back(edges.size());
    };
  }).write(offsets, allocate);
}

}  // namespace rle::cpu
