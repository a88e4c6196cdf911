// The steps that touch every pixel of a mask, compiled once for each instruction set.
#pragma once

#include <cstdint>

#include "core/coco/foreground.h"
#include "cpu/simd/instruction_set.h"

namespace rle::cpu {

// Up to 64 neighbouring pixels, of which those with a bit set differ from the pixel before them in
// column-major order. The first is at `row` and `column`.
struct Changes {
  uint64_t bits;
  uint32_t row;
  uint32_t column;
};

// Rows of contiguous pixels.
struct Band {
  const char* data;
  int64_t pitch;  // In bytes.
  int64_t first_row;
  int64_t rows;
  int64_t columns;
};

// What the searches have seen, if their Foreground `watches`.
struct Seen {
  bool unusual = false;
  uint64_t usual = 0;  // The last pixel value that was checked and was not unusual.
};

// Both searches append to `changes` each Changes that has a bit set, and return the new end. They
// need room for one Changes per 64 pixels of a line, rounded up.
class PixelKernels {
 public:
  // Compares each row with the one above. `above` holds the bits of the row before the first, and
  // is updated to the last row.
  virtual Changes* search_rows(const coco::Foreground&, const Band&, uint64_t* above, Seen& seen,
                               Changes* changes) const = 0;

  // Compares each of `rows` contiguous pixels of a column with the one before. `inside` says
  // whether the pixel before the first is foreground, and is updated to the last pixel.
  virtual Changes* search_column(const coco::Foreground&, const char* data, int64_t first_row,
                                 int64_t rows, int64_t column, bool& inside, Seen& seen,
                                 Changes* changes) const = 0;

  // Turns changes into pixels: from the second row on, each is XORed with the finished one above.
  virtual void fill_down(uint8_t* pixels, int64_t pitch, int64_t rows, int64_t columns) const = 0;

 protected:
  ~PixelKernels() = default;
};

inline const PixelKernels& pixel_kernels() { return instruction_set().pixels; }

}  // namespace rle::cpu
