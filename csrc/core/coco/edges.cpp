#include "core/coco/edges.h"

#include "core/errors.h"

namespace rle::coco {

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
