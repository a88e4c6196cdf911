// From edges to dense masks. Each strip is zeroed, and gets a 1 at every pixel that differs from
// the one above it. A running XOR down the rows of the bounding box then fills the runs.
#include "cpu/coco/kernels.h"
#include "cpu/coco/pixel_kernels.h"
#include "cpu/coco/strips.h"
#include "cpu/pages.h"

namespace rle::cpu {
namespace {

void clear_strip(const Strip& strip, int64_t height, int64_t width, const FreshPages& fresh,
                 uint8_t* mask) {
  char* first = reinterpret_cast<char*>(mask) + strip.first_column;
  if (strip.columns == width) return fresh.zero(first, height * width);
  for (int64_t row = 0; row < height; ++row) fresh.zero(first + row * width, strip.columns);
}

// Returns the box of the strip's foreground.
coco::Extent mark_changes(coco::MaskRuns runs, const Strip strip, int64_t height, int64_t width,
                          uint8_t* mask) {
  const int64_t strip_end = (strip.first_column + strip.columns) * height;
  int64_t column = strip.first_column;
  int64_t column_start = column * height;
  coco::Extent box = coco::Extent::none();
  runs = runs.from(column_start);
  for (int64_t run = 0; run < runs.count && runs.begin(run) < strip_end; ++run) {
    const int64_t end = min_of<int64_t>(runs.end(run), strip_end);
    for (int64_t begin = max_of<int64_t>(runs.begin(run), column_start); begin < end;) {
      if (begin >= column_start + height) {
        column = static_cast<uint32_t>(begin) / static_cast<uint32_t>(height);
        column_start = column * height;
      }
      const int64_t top = begin - column_start;
      const int64_t bottom = min_of(end - column_start, height);
      mask[top * width + column] = 1;
      if (bottom < height) mask[bottom * width + column] = 1;
      box = coco::JoinExtents{}(box, {bottom - top, column, top, column + 1, bottom});
      begin = column_start + bottom;
    }
  }
  return box;
}

}  // namespace

void CpuCocoKernels::decode(Context& context, const coco::MaskList& masks, int64_t height,
                            int64_t width, uint8_t* pixels) const {
  const PixelKernels& kernels = pixel_kernels();
  const int parts = parts_for(context, masks.count * height * width, 1);
  const Strips strips(masks.count, width, parts);
  const FreshPages fresh(context, pixels, masks.count * height * width, FreshPages::Need::kZeros);
  parallel_for(context, strips.count(), parts, [&](int /*part*/, int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Strip strip = strips[index];
      uint8_t* mask = pixels + strip.mask * height * width;
      clear_strip(strip, height, width, fresh, mask);
      const coco::Extent box = mark_changes(masks[strip.mask], strip, height, width, mask);
      if (box.area == 0) continue;
      // The row below the box holds the changes that end it.
      const int64_t rows = min_of(box.bottom + 1, height) - box.top;
      kernels.fill_down(mask + box.top * width + box.left, width, rows, box.right - box.left);
    }
  });
}

}  // namespace rle::cpu
