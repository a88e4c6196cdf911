#include "core/coco/merge.h"

namespace rle::coco {
namespace {

// Divide and conquer, so that each edge is read log(masks) times. `room` may hold the result.
MaskRuns merge_range(const MaskList& masks, int64_t first, int64_t last, Logic logic,
                     EdgeList& room) {
  if (last - first == 1) return masks[first];
  const int64_t middle = first + (last - first) / 2;
  EdgeList front_room;
  EdgeList back_room;
  const MaskRuns front = merge_range(masks, first, middle, logic, front_room);
  if (logic == Logic::kAnd && front.count == 0) return {};
  const MaskRuns back = merge_range(masks, middle, last, logic, back_room);
  const int64_t before = room.size();
  combine_masks(front, back, logic, kMaxPixels + 1, room);
  return {room.data() + before, (room.size() - before) / 2};
}

}  // namespace

[[gnu::flatten]] void combine_masks(MaskRuns a, MaskRuns b, Logic logic, int64_t pixels,
                                    EdgeList& edges) {
  edges.room(2 * (a.count + b.count + 1));
  EdgeSink sink(edges);
  combine(a, b, logic, {0, pixels}, sink);
}

void merge(const MaskList& masks, bool intersect, EdgeList& merged) {
  if (masks.count == 1) return merged.add_mask(masks[0]);
  merge_range(masks, 0, masks.count, intersect ? Logic::kAnd : Logic::kOr, merged);
}

}  // namespace rle::coco
