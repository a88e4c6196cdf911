// From dense masks to edges. The pixels are read once, in memory order, and the nonzero words of
// the bitmask of changes are kept. A counting sort by column then puts the changes in COCO's order.
//
// Only the pixel before each column is read a second time. If another thread changed that pixel in
// between, all later pixels would be inverted, so the two readings are compared.
#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "cpu/coco/kernels.h"
#include "cpu/coco/pixel_kernels.h"
#include "cpu/coco/strips.h"
#include "cpu/simd/portable.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

// The most words of the bitmask that one call of a search kernel covers.
constexpr int64_t kBandWords = 1024;
// The size of the staging buffer, for masks with neither contiguous rows nor contiguous columns.
// It grows to hold at least one row.
constexpr int64_t kStagedBytes = int64_t{256} << 10;
constexpr int64_t kCacheLineBytes = 64;

struct StripChanges {
  std::vector<Changes> words;  // Their columns count from the strip's first column.
  int64_t edges = 0;
  int64_t offset = 0;  // The index of the strip's first edge in the output.
  // The strip holds the mask's last pixel, and that pixel is foreground, which takes one more edge.
  bool closes = false;
  bool starts_inside = false;  // The pixel before the strip is foreground.
  bool ends_inside = false;
  Seen seen;
};

template <class Visit>
void for_each_bit(uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<uint32_t>(std::countr_zero(bits)));
}

// Encodes the strips of one thread.
class StripEncoder {
 public:
  StripEncoder(Context& context, const coco::Pixels& pixels, const coco::Foreground& foreground,
               const Strips& strips)
      : pixels_(pixels),
        foreground_(foreground),
        by_columns_(pixels.row_stride == 1 && (pixels.column_stride != 1 || pixels.width == 1)) {
    const int64_t columns = strips[0].columns;
    const int64_t words = ceil_div(columns, kWordBits);
    band_rows_ = min_of(kBandWords / words, pixels.height);
    if (!by_columns_ && pixels.column_stride != 1) {
      if (pixels.mask_stride == 1 && strips.per_mask() == 1) {
        group_size_ = min_of(kCacheLineBytes / foreground.width, pixels.count);
      }
      const int64_t row_bytes = group_size_ * columns * foreground.width;
      band_rows_ = clamped<int64_t>(kStagedBytes / row_bytes, 1, band_rows_);
      staging_ = scratch<char>(context, band_rows_ * row_bytes);
    }
    search_output_ = scratch<Changes>(context, kBandWords);
    above_ = scratch<uint64_t>(context, group_size_ * words);
    bottom_ = scratch<uint64_t>(context, group_size_ * words);
    cursors_ = scratch<uint32_t>(context, columns);
  }

  // Masks that share cache lines, as those of an (H, W, N) array do, are searched together.
  int64_t group_size() const { return group_size_; }

  // Searches `strip`, and the same columns of the following masks of the group.
  void search(const Strip& strip, std::span<StripChanges> group) const {
    // Only whole masks form groups of several, and no pixel lies before a whole mask.
    group[0].starts_inside = starts_in_foreground(strip);
    if (by_columns_) {
      search_columns(strip, group[0]);
    } else {
      search_rows(strip, group);
    }
    for (StripChanges& changes : group) {
      changes.closes = strip.first_column + strip.columns == pixels_.width && changes.ends_inside;
      changes.edges = changes.closes ? 1 : 0;
      for (const Changes& word : changes.words) changes.edges += Portable::count_bits(word.bits);
    }
  }

  void emit(const Strip& strip, const StripChanges& changes, uint32_t* edges) const {
    const auto height = static_cast<uint32_t>(pixels_.height);
    const auto origin = static_cast<uint32_t>(strip.first_column) * height;
    if (changes.closes) edges[changes.edges - 1] = static_cast<uint32_t>(height * pixels_.width);
    if (by_columns_) {
      for (const Changes& word : changes.words) {
        const uint32_t first = origin + word.column * height + word.row;
        for_each_bit(word.bits, [&](uint32_t bit) { *edges++ = first + bit; });
      }
    } else if (!changes.words.empty()) {
      std::fill_n(cursors_, strip.columns, 0);
      for (const Changes& word : changes.words) {
        uint32_t* counts = cursors_ + word.column;
        for_each_bit(word.bits, [&](uint32_t bit) { ++counts[bit]; });
      }
      std::exclusive_scan(cursors_, cursors_ + strip.columns, cursors_, uint32_t{0});
      for (const Changes& word : changes.words) {
        uint32_t* cursors = cursors_ + word.column;
        const uint32_t first = origin + word.column * height + word.row;
        for_each_bit(word.bits,
                     [&](uint32_t bit) { edges[cursors[bit]++] = first + bit * height; });
      }
    }
  }

 private:
  const char* address(const Strip& strip, int64_t row, int64_t column) const {
    const int64_t offset = strip.mask * pixels_.mask_stride + row * pixels_.row_stride +
                           (strip.first_column + column) * pixels_.column_stride;
    return pixels_.data + offset * foreground_.width;
  }

  // Whether the last pixel of the column before the strip is foreground.
  bool starts_in_foreground(const Strip& strip) const {
    if (strip.first_column == 0) return false;
    bool inside = false;
    coco::with_foreground(foreground_, [&]<bool kThresholded, class T>() {
      const auto* pixel = reinterpret_cast<const T*>(address(strip, pixels_.height - 1, -1));
      inside = foreground_.has<kThresholded>(*pixel);
    });
    return inside;
  }

  void keep(Changes* end, StripChanges& changes) const {
    changes.words.insert(changes.words.end(), search_output_, end);
  }

  void search_columns(const Strip& strip, StripChanges& changes) const {
    constexpr int64_t kRows = kBandWords * kWordBits;
    bool inside = changes.starts_inside;
    for (int64_t column = 0; column < strip.columns; ++column) {
      for (int64_t row = 0; row < pixels_.height; row += kRows) {
        const int64_t rows = min_of(kRows, pixels_.height - row);
        keep(kernels_.search_column(foreground_, address(strip, row, column), row, rows, column,
                                    inside, changes.seen, search_output_),
             changes);
      }
    }
    changes.ends_inside = inside;
  }

  // Calls visit(mask, band) for some rows of each mask of a group.
  template <class Visit>
  void for_each_band(const Strip& strip, int64_t masks, int64_t first_row, int64_t rows,
                     const Visit& visit) const {
    const char* data = address(strip, first_row, 0);
    const int width = foreground_.width;
    if (staging_ == nullptr) {
      return visit(0, Band{data, pixels_.row_stride * width, first_row, rows, strip.columns});
    }
    const int64_t sizes[] = {masks, rows, strip.columns};
    const int64_t strides[] = {pixels_.mask_stride, pixels_.row_stride, pixels_.column_stride};
    const Layout layout = collapse(sizes, strides);
    gather({const_cast<char*>(data), &layout, 0}, width, 0, masks * rows * strip.columns, staging_);
    const int64_t pitch = strip.columns * width;
    for (int64_t mask = 0; mask < masks; ++mask) {
      visit(mask, Band{staging_ + mask * rows * pitch, pitch, first_row, rows, strip.columns});
    }
  }

  void search_rows(const Strip& strip, std::span<StripChanges> group) const {
    const int64_t masks = std::ssize(group);
    const int64_t words = ceil_div(strip.columns, kWordBits);
    // In column-major order, the top of a column follows the bottom of the column to its left. So
    // the bottom row, shifted by one column, serves as the row above the first.
    for_each_band(strip, masks, pixels_.height - 1, 1, [&](int64_t mask, const Band& bottom) {
      uint64_t* above = above_ + mask * words;
      std::fill_n(above, words, 0);
      StripChanges& changes = group[mask];
      kernels_.search_rows(foreground_, bottom, above, changes.seen, search_output_);
      std::copy_n(above, words, bottom_ + mask * words);
      changes.ends_inside = (above[words - 1] >> (strip.columns - 1) % kWordBits & 1) != 0;
      uint64_t carry = changes.starts_inside ? 1 : 0;
      for (int64_t word = 0; word < words; ++word) {
        above[word] = above[word] << 1 | std::exchange(carry, above[word] >> (kWordBits - 1));
      }
      above[words - 1] &= ~uint64_t{0} >> (words * kWordBits - strip.columns);
    });
    for (int64_t row = 0; row < pixels_.height; row += band_rows_) {
      const int64_t rows = min_of(band_rows_, pixels_.height - row);
      for_each_band(strip, masks, row, rows, [&](int64_t mask, const Band& band) {
        StripChanges& changes = group[mask];
        keep(kernels_.search_rows(foreground_, band, above_ + mask * words, changes.seen,
                                  search_output_),
             changes);
      });
    }
    if (!std::equal(above_, above_ + masks * words, bottom_)) input_changed();
  }

  const PixelKernels& kernels_ = pixel_kernels();
  const coco::Pixels& pixels_;
  const coco::Foreground& foreground_;
  bool by_columns_;  // Columns are contiguous, as in pycocotools' own arrays, so no sort is needed.
  int64_t band_rows_;
  int64_t group_size_ = 1;
  char* staging_ = nullptr;
  Changes* search_output_;
  uint64_t* above_;    // The foreground bits of the previous row, for each mask of the group.
  uint64_t* bottom_;   // The foreground bits of the last row, as it was first read.
  uint32_t* cursors_;  // For the counting sort: where each column's next edge goes.
};

}  // namespace

bool CpuCocoKernels::encode(Context& context, const coco::Pixels& pixels,
                            const coco::Foreground& foreground, int64_t* offsets,
                            const coco::AllocateEdges& allocate) const {
  const int64_t total = pixels.count * pixels.height * pixels.width;
  if (total == 0) {
    std::fill_n(offsets, pixels.count + 1, 0);
    allocate(0);
    return false;
  }
  const int parts = parts_for(context, total, foreground.width);
  const Strips strips(pixels.count, pixels.width, parts);
  std::vector<StripChanges> changes(strips.count());
  std::vector<StripEncoder> encoders;
  encoders.reserve(parts);
  for (int part = 0; part < parts; ++part)
    encoders.emplace_back(context, pixels, foreground, strips);

  // A group is smaller than a cache line's worth only where threads would otherwise have none.
  const int64_t group = min_of(encoders[0].group_size(), ceil_div(strips.count(), parts));
  parallel_for(context, ceil_div(strips.count(), group), parts,
               [&](int part, int64_t begin, int64_t end) {
                 for (int64_t at = begin * group; at < end * group; at += group) {
                   const int64_t size = min_of(group, strips.count() - at);
                   encoders[part].search(strips[at], std::span(changes).subspan(at, size));
                 }
               });

  for (int64_t at = 1; at < strips.count(); ++at) {
    const bool follows = at % strips.per_mask() != 0;
    if (follows && changes[at].starts_inside != changes[at - 1].ends_inside) input_changed();
  }

  int64_t count = 0;
  for (StripChanges& strip : changes) strip.offset = std::exchange(count, count + strip.edges);
  for (int64_t mask = 0; mask < pixels.count; ++mask) {
    offsets[mask] = changes[mask * strips.per_mask()].offset;
  }
  offsets[pixels.count] = count;

  uint32_t* edges = allocate(count);
  const int emitters = min_of(parts, parts_for(context, count, 32));
  parallel_for(context, strips.count(), emitters, [&](int part, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      encoders[part].emit(strips[at], changes[at], edges + changes[at].offset);
    }
  });
  return std::ranges::any_of(changes, [](const StripChanges& strip) { return strip.seen.unusual; });
}

}  // namespace rle::cpu
