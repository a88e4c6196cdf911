// From edges to dense masks. Edges are in column-major order and the output is row-major, so each
// thread expands part of a column into bits, which are then written row by row.
#include "cuda/coco/kernels.h"
#include "cuda/launch.h"
#include "cuda/pipeline/predicates.h"

namespace rle::cuda {
namespace {

// Expands a mask's pixels from `first` on into words of 32 bits.
class PixelWords {
 public:
  RLE_DEVICE PixelWords(const coco::MaskRuns& mask_runs, int64_t first)
      : origin_(static_cast<uint32_t>(first)) {
    const coco::MaskRuns runs = mask_runs.from(first);
    next_ = runs.edges;
    end_ = next_ + 2 * runs.count;
    load_edge();
  }

  // `row` counts from `first`, and must be 0, 32, 64 and so on in successive calls.
  RLE_DEVICE uint32_t word_at(uint32_t row) {
    uint32_t word = filling_;
    RLE_NO_UNROLL
    for (; edge_ < row + kWordBits; load_edge()) {
      word ^= ~0U << edge_ % kWordBits;
      filling_ = ~filling_;
    }
    return word;
  }

 private:
  RLE_DEVICE void load_edge() { edge_ = next_ < end_ ? max_of(*next_++, origin_) - origin_ : ~0U; }

  uint32_t origin_;
  const uint32_t* next_;
  const uint32_t* end_;
  uint32_t edge_;         // The next edge, counted from origin_, or ~0U after the last.
  uint32_t filling_ = 0;  // All ones inside a foreground run.
};

// A thread takes 32 rows of one column. This kernel is for masks so small or thin that most threads
// of DrawSquareKernel would be idle.
struct DrawBandKernel {
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  coco::MaskList masks;
  int64_t height;
  int64_t width;
  uint8_t* pixels;
  int64_t bands = ceil_div(height, kWordBits);

  RLE_DEVICE void operator()(int64_t index) const {
    const int64_t band = index / width;
    const int64_t column = index - band * width;
    const int64_t mask = band / bands;
    const int64_t row = (band - mask * bands) * kWordBits;
    uint32_t word = PixelWords(masks[mask], column * height + row).word_at(0);
    uint8_t* out = pixels + (mask * height + row) * width + column;
    for (auto left = static_cast<int>(min_of<int64_t>(height - row, kWordBits)); left > 0; --left) {
      *out = word & 1;
      out += width;
      word >>= 1;
    }
  }
};

// A block takes a square of 256 x 256 pixels. Each thread stores one column's bits in shared
// memory, and then each half warp writes whole rows.
struct DrawSquareKernel {
  static constexpr int kSide = kBlockThreads;
  static constexpr int kVector = kLanes<uint8_t>;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  static_assert(kSide == kVector * kVector, "16 threads write a row, with a vector each.");

  // A byte holds eight rows of a column, so a shift turns 16 bytes into 16 pixels of a row.
  struct Shared {
    alignas(Vector) uint8_t bits[kSide / 8][kSide];
  };

  coco::MaskList masks;
  int64_t height;
  int64_t width;
  uint8_t* pixels;
  int64_t across = ceil_div(width, kSide);
  int64_t down = ceil_div(height, kSide);

  RLE_DEVICE void operator()(Shared& shared, int64_t square) const {
    const int64_t band = square / across;
    const int64_t mask = band / down;
    const int64_t row = (band - mask * down) * kSide;
    const int64_t column = (square - band * across) * kSide;
    const auto rows = static_cast<int>(min_of<int64_t>(height - row, kSide));
    const auto columns = static_cast<int>(min_of<int64_t>(width - column, kSide));
    if (thread_index() < columns) {
      stage_column(shared, {masks[mask], (column + thread_index()) * height + row}, rows);
    }
    sync_block();
    write_rows(shared, pixels + (mask * height + row) * width + column, rows, columns);
  }

  RLE_DEVICE static void stage_column(Shared& shared, PixelWords words, int rows) {
    RLE_NO_UNROLL
    for (int row = 0; row < rows; row += kWordBits) {
      const uint32_t word = words.word_at(row);
      RLE_UNROLL
      for (int byte = 0; byte < 4; ++byte) {
        shared.bits[row / 8 + byte][thread_index()] = static_cast<uint8_t>(word >> 8 * byte);
      }
    }
  }

  RLE_DEVICE void write_rows(const Shared& shared, uint8_t* corner, int rows, int columns) const {
    const int row_thread = thread_index() % kVector;
    const int first_row = thread_index() / kVector;
    // A thread's rows are 16 apart, so they have the same alignment and the same bit in a byte.
    uint8_t* out = corner + first_row * width;
    const int bit = first_row % 8;
    // Columns from `head` to `tail` are stored as aligned vectors, and the rest as single bytes.
    const int head = min_of((kVector - misalignment(out)) % kVector, columns);
    const int tail = head + (columns - head) / kVector * kVector;
    const int first = head + row_thread * kVector;
    const uint8_t* bits = shared.bits[first_row / 8];
    RLE_NO_UNROLL
    for (int row = first_row; row < rows;
         row += kVector, out += kVector * width, bits += 2 * kSide) {
      if (first < tail) {
        Window<uint8_t> window;
        window.load(bits + first);
        Vector vector = window.vector();
        RLE_UNROLL
        for (uint32_t& word : vector.words) word = word >> bit & in_each_lane<uint8_t>(1);
        store_vector(out + first, vector);
      }
      if (row_thread < head) out[row_thread] = bits[row_thread] >> bit & 1;
      if (tail + row_thread < columns) out[tail + row_thread] = bits[tail + row_thread] >> bit & 1;
    }
  }
};

}  // namespace

void CudaCocoKernels::decode(Context& context, const coco::MaskList& masks, int64_t height,
                             int64_t width, uint8_t* pixels) const {
  constexpr int64_t kSide = DrawSquareKernel::kSide;
  if (min_of(height, kSide) * min_of(width, kSide) < kSide * kSide / 8) {
    const DrawBandKernel kernel{masks, height, width, pixels};
    for_each_index(context, masks.count * kernel.bands * width, kernel);
  } else {
    const DrawSquareKernel kernel{masks, height, width, pixels};
    for_each_tile(context, masks.count * kernel.down * kernel.across, kernel);
  }
}

}  // namespace rle::cuda
