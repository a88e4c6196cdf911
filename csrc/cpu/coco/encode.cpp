// Reads the pixels once, in the order in which they lie, and notes where they change. Once the
// changes are counted, a counting sort by column puts them into COCO's order.
#include <algorithm>
#include <bit>
#include <exception>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "cpu/coco/kernels.h"
#include "cpu/coco/pixel_kernels.h"
#include "cpu/coco/strips.h"
#include "cpu/simd/portable.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

// The words that one search takes on.
constexpr int64_t kBandWords = 1024;
constexpr int64_t kMaxStripWords = kMaxStripColumns / kWordBits;

struct StripChanges {
  int64_t first = 0;  // Its stretch of the thread's list.
  int64_t count = 0;
  int64_t edges = 0;
  int64_t offset = 0;   // Of its first edge.
  bool closes = false;  // It ends the mask with foreground, which takes one more edge.
};

template <class Visit>
void for_each_bit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<uint32_t>(std::countr_zero(bits)));
}

// Encodes the strips of one thread.
class StripEncoder {
 public:
  StripEncoder(Context& context, const coco::Pixels& pixels, const coco::Foreground& foreground)
      : pixels_(pixels),
        foreground_(foreground),
        by_columns_(pixels.row_stride == 1 && (pixels.column_stride != 1 || pixels.width == 1)),
        found_(scratch<Changes>(context, kBandWords)),
        places_(scratch<uint32_t>(context, lesser(pixels.width, kMaxStripColumns))) {
    if (!by_columns_ && pixels.column_stride != 1) {
      const int64_t staged = lesser(kBandWords * kWordBits, pixels.height * pixels.width);
      staging_ = scratch<char>(context, staged * foreground.width);
    }
  }

  StripChanges search(const Strip& strip) {
    StripChanges result{std::ssize(changes_)};
    const bool inside = strip.first_column > 0 && ends_inside(strip, -1);
    if (by_columns_) {
      search_columns(strip, inside);
    } else {
      search_rows(strip, inside);
    }
    result.count = std::ssize(changes_) - result.first;
    result.closes = strip.first_column + strip.columns == pixels_.width &&
                    ends_inside(strip, strip.columns - 1);
    result.edges = result.closes ? 1 : 0;
    for (const Changes& word : changes_of(result)) result.edges += Portable::count_bits(word.bits);
    return result;
  }

  void emit(const Strip& strip, const StripChanges& found, uint32_t* edges) const {
    const auto height = static_cast<uint32_t>(pixels_.height);
    const auto origin = static_cast<uint32_t>(strip.first_column) * height;
    if (found.closes) edges[found.edges - 1] = static_cast<uint32_t>(height * pixels_.width);
    if (by_columns_) {
      for (const Changes& word : changes_of(found)) {
        const uint32_t first = origin + word.column * height + word.row;
        for_each_bit(word.bits, [&](uint32_t bit) { *edges++ = first + bit; });
      }
    } else if (found.count > 0) {
      std::fill_n(places_, strip.columns, 0);
      for (const Changes& word : changes_of(found)) {
        uint32_t* counts = places_ + word.column;
        for_each_bit(word.bits, [&](uint32_t bit) { ++counts[bit]; });
      }
      std::exclusive_scan(places_, places_ + strip.columns, places_, uint32_t{0});
      for (const Changes& word : changes_of(found)) {
        uint32_t* places = places_ + word.column;
        const uint32_t first = origin + word.column * height + word.row;
        for_each_bit(word.bits, [&](uint32_t bit) { edges[places[bit]++] = first + bit * height; });
      }
    }
  }

 private:
  std::span<const Changes> changes_of(const StripChanges& found) const {
    return {changes_.data() + found.first, static_cast<size_t>(found.count)};
  }

  const char* address(const Strip& strip, int64_t row, int64_t column) const {
    const int64_t offset = strip.mask * pixels_.mask_stride + row * pixels_.row_stride +
                           (strip.first_column + column) * pixels_.column_stride;
    return pixels_.data + offset * foreground_.width;
  }

  // Whether the last pixel of a column is foreground.
  bool ends_inside(const Strip& strip, int64_t column) const {
    bool inside = false;
    coco::with_foreground(foreground_, [&]<bool kThresholded, class T>() {
      const auto* pixel = reinterpret_cast<const T*>(address(strip, pixels_.height - 1, column));
      inside = foreground_.has<kThresholded>(*pixel);
    });
    return inside;
  }

  void keep_found(Changes* end) { changes_.insert(changes_.end(), found_, end); }

  void search_columns(const Strip& strip, bool inside) {
    constexpr int64_t kRows = kBandWords * kWordBits;
    for (int64_t column = 0; column < strip.columns; ++column) {
      for (int64_t row = 0; row < pixels_.height; row += kRows) {
        keep_found(kernels_.search_column(foreground_, address(strip, row, column), row,
                                          lesser(kRows, pixels_.height - row), column, inside,
                                          found_));
      }
    }
  }

  Band read_band(const Strip& strip, int64_t first_row, int64_t rows) const {
    const char* data = address(strip, first_row, 0);
    const int width = foreground_.width;
    if (staging_ == nullptr) {
      return {data, pixels_.row_stride * width, first_row, rows, strip.columns};
    }
    const int64_t sizes[] = {rows, strip.columns};
    const int64_t strides[] = {pixels_.row_stride, pixels_.column_stride};
    const Layout layout = collapse(sizes, strides);
    gather({const_cast<char*>(data), &layout, 0}, width, 0, rows * strip.columns, staging_);
    return {staging_, strip.columns * width, first_row, rows, strip.columns};
  }

  void search_rows(const Strip& strip, bool inside) {
    // Before the top of each column comes the bottom of the one to its left.
    const int64_t words = ceil_div(strip.columns, kWordBits);
    uint64_t above[kMaxStripWords];
    std::fill_n(above, words, 0);
    kernels_.search_rows(foreground_, read_band(strip, pixels_.height - 1, 1), above, found_);
    uint64_t carry = inside ? 1 : 0;
    for (int64_t word = 0; word < words; ++word) {
      const uint64_t bottom = above[word];
      above[word] = bottom << 1 | std::exchange(carry, bottom >> (kWordBits - 1));
    }
    above[words - 1] &= ~uint64_t{0} >> (words * kWordBits - strip.columns);

    const int64_t band_rows = kBandWords / words;
    for (int64_t row = 0; row < pixels_.height; row += band_rows) {
      const Band band = read_band(strip, row, lesser(band_rows, pixels_.height - row));
      keep_found(kernels_.search_rows(foreground_, band, above, found_));
    }
  }

  const PixelKernels& kernels_ = pixel_kernels();
  const coco::Pixels& pixels_;
  const coco::Foreground& foreground_;
  bool by_columns_;  // Columns are contiguous, as in pycocotools' own arrays, so no sort is needed.
  Changes* found_;
  uint32_t* places_;
  char* staging_ = nullptr;
  std::vector<Changes> changes_;  // Their columns count from that of the strip.
};

}  // namespace

void CpuCocoKernels::encode(Context& context, const coco::Pixels& pixels,
                            const coco::Foreground& foreground, int64_t* offsets,
                            const coco::AllocateEdges& allocate) const {
  const int64_t total = pixels.count * pixels.height * pixels.width;
  if (total == 0) {
    std::fill_n(offsets, pixels.count + 1, 0);
    allocate(0);
    return;
  }
  const int parts = parts_for(context, total, foreground.width);
  const Strips strips(pixels.count, pixels.width, parts);
  std::vector<StripChanges> found(strips.count());
  std::vector<StripEncoder> encoders;
  encoders.reserve(parts);
  for (int part = 0; part < parts; ++part) encoders.emplace_back(context, pixels, foreground);

  // The lists of changes grow, so a thread can run out of memory.
  std::vector<std::exception_ptr> failures(parts);
  for_each_share(context, strips.count(), parts, [&](int part, int64_t begin, int64_t end) {
    try {
      for (int64_t at = begin; at < end; ++at) found[at] = encoders[part].search(strips[at]);
    } catch (const std::bad_alloc&) {
      failures[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }

  int64_t count = 0;
  for (StripChanges& strip : found) strip.offset = std::exchange(count, count + strip.edges);
  for (int64_t mask = 0; mask < pixels.count; ++mask) {
    offsets[mask] = found[mask * strips.per_mask()].offset;
  }
  offsets[pixels.count] = count;

  uint32_t* edges = allocate(count);
  for_each_share(context, strips.count(), parts, [&](int part, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      encoders[part].emit(strips[at], found[at], edges + found[at].offset);
    }
  });
}

}  // namespace rle::cpu
