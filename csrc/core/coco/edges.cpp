#include "core/coco/edges.h"

#include "core/errors.h"

namespace rle::coco {

void require_unchanged(const uint32_t* edges, int64_t count, int64_t pixels) {
  int wrong = count % 2 != 0 || (count > 0 && edges[count - 1] > pixels) ? 1 : 0;
  for (int64_t at = 1; at < count; ++at) wrong |= edges[at] <= edges[at - 1] ? 1 : 0;
  if (wrong != 0) input_changed();
}

int64_t checked_pixels(int64_t height, int64_t width) {
  if (height < 0 || width < 0) {
    refuse("size must not be negative, but got [", height, ", ", width, "]");
  }
  if (height > kMaxPixels || width > kMaxPixels || (height > 0 && width > kMaxPixels / height)) {
    refuse("size must have fewer than 2^32 pixels, but got [", height, ", ", width, "]");
  }
  return height * width;
}

}  // namespace rle::coco
