// Expands entries into every element of a destination, on torch's threads.
#include <cstring>
#include <vector>

#include "cpu/pages.h"
#include "cpu/runs/index.h"
#include "cpu/runs/kernels.h"
#include "cpu/staging.h"
#include "cpu/stretches.h"

namespace rle::cpu {
namespace {

// A block is zeroed, and then written while it is still in the first-level cache.
constexpr int64_t kBlockBytes = 16 << 10;

// With this many bytes for each kept element, fetching a line again to write the element costs less
// than zeroing in blocks. A single long memset need not read the memory that it fills.
constexpr int64_t kLoneElementBytes = 256;

// Shorter rows are cheaper to copy from a buffer than to expand into one by one.
constexpr int64_t kDirectRowBytes = 2048;

// The fresh pages of a destination. See Note [Fresh pages] in cpu/pages.h.
class DestinationPages {
 public:
  DestinationPages(const Context& context, const Entries& entries, const Items& items,
                   const Operand& dense) {
    const int width = width_of(entries.values.dtype);
    const bool sparse = entries.coding == Coding::kSparse;
    const auto need = sparse ? FreshPages::Need::kZeros : FreshPages::Need::kAnyContent;
    if (items.elements < FreshPages::kLeastBytes / width) return;
    const int64_t count = dense.list != nullptr ? items.count : 1;
    for (int64_t item = 0; item < count; ++item) {
      const ItemView view = dense.view(items, item);
      const int64_t size = dense.list != nullptr ? items.size(item) : items.elements;
      pages_.emplace_back(context, view.data, view.layout->contiguous() ? size * width : 0, need);
    }
    // Pages without a kept element can stay unmapped.
    mapped_ahead_ = !sparse || entries.live() > items.elements * width / 4096;
  }

  FreshPages of(int64_t item) const {
    return pages_.empty() ? FreshPages() : pages_[pages_.size() == 1 ? 0 : item];
  }
  bool mapped_ahead() const { return mapped_ahead_; }

 private:
  std::vector<FreshPages> pages_;  // One for the only tensor, or one for each of a list.
  bool mapped_ahead_ = false;
};

class Expander {
 public:
  Expander(const Entries& entries, const EntryIndex& index, const Items& items,
           const Operand& dense, const DestinationPages& pages, bool is_zeroed,
           const StagingBuffers& buffers, int part)
      : entries_(entries),
        index_(index),
        items_(items),
        dense_(dense),
        pages_(pages),
        is_zeroed_(is_zeroed),
        reader_(entries, index),
        buffer_(buffers.of(part)),
        buffer_elements_(buffers.elements()) {}

  void operator()(int64_t item, int64_t begin, int64_t end) {
    cursor_ = reader_.seek(index_, item, begin);
    const ItemView view = dense_.view(items_, item);
    const Layout& layout = *view.layout;
    const bool direct = layout.contiguous() ||
                        (layout.strides[0] == 1 && layout.sizes[0] * width_ >= kDirectRowBytes);
    const FreshPages fresh = pages_.of(item);
    while (begin < end) {
      int64_t size = 0;
      if (direct) {
        const auto [offset, left_in_row] = layout.locate(view.origin + begin);
        size = min_of(end - begin, left_in_row);
        char* out = view.data + offset * width_;
        if (fresh.any() && pages_.mapped_ahead()) {
          size = min_of(size, FreshPages::kBatchBytes / width_);
          fresh.map(out, size * width_);
        }
        write(out, size, fresh);
      } else {
        size = min_of(end - begin, buffer_elements_);
        write(buffer_, size, {});
        spread(view, width_, view.origin + begin, size, buffer_);
      }
      begin += size;
    }
  }

 private:
  // Writes the next `size` elements of the item.
  void write(char* out, int64_t size, const FreshPages& fresh) {
    const char* const end = out + size * width_;
    const char* zeroed = is_zeroed_ ? end : out;
    while (out < end && cursor_.entry < cursor_.end) {
      const EntrySpan span = reader_.steps_and_values(cursor_.entry, cursor_.end);
      const EntryTile* tile = &reader_.tile_of(cursor_.entry);
      int64_t room = (end - out) / width_;
      Progress progress{};
      if (tile->all_ones) {
        const auto count = static_cast<int>(min_of<int64_t>(span.size, room));
        std::memcpy(out, span.values, int64_t{count} * width_);
        progress = {count, 0, count};
      } else {
        if (entries_.coding == Coding::kSparse) {
          if (zeroed <= out) {
            zeroed = out + min_of<int64_t>(kBlockBytes, end - out);
            fresh.zero(out, zeroed - out);
          }
          room = (zeroed - out) / width_;
        }
        const int64_t mean_span =
            saturating_add(tile[1].start - tile->start, kEntryTileSize / 2) / kEntryTileSize;
        progress =
            kernels_.expand(entries_.coding, span, width_, cursor_.spent, mean_span, out, room);
      }
      cursor_.entry += progress.entries;
      cursor_.spent = progress.spent;
      out += progress.elements * width_;
    }
    if (!is_zeroed_) fresh.zero(out, end - out);
  }

  const TileKernels& kernels_ = tile_kernels();
  const Entries& entries_;
  const EntryIndex& index_;
  const Items& items_;
  const Operand& dense_;
  const DestinationPages& pages_;
  const bool is_zeroed_;
  const int width_ = width_of(entries_.values.dtype);
  EntryReader reader_;
  EntryReader::Cursor cursor_{};
  char* buffer_;
  int64_t buffer_elements_;
};

// Zeroes a very sparse destination as a whole, and returns whether it did.
bool zero_ahead(const Context& context, const Entries& entries, const Items& items,
                const Operand& dense, const DestinationPages& pages) {
  const int64_t bytes = items.elements * width_of(entries.values.dtype);
  if (entries.coding != Coding::kSparse || bytes < FreshPages::kLeastBytes ||
      entries.live() > bytes / kLoneElementBytes || dense.list != nullptr || items.count != 1 ||
      pages.of(0).any())
    return false;
  const ItemView view = dense.view(items, 0);
  if (!view.layout->contiguous() || view.origin != 0) return false;
  for_each_share(context, bytes, parts_for(context, bytes, 1),
                 [&](int /*part*/, int64_t begin, int64_t end) {
                   std::memset(view.data + begin, 0, end - begin);
                 });
  return true;
}

}  // namespace

void CpuRunKernels::expand(Context& context, const Entries& entries, const EntryIndex& index,
                           const Items& items, const Operand& dense) const {
  const int width = width_of(entries.values.dtype);
  const DestinationPages pages(context, entries, items, dense);
  const bool one_table = items.elements < FreshPages::kTableBytes / width;
  const int64_t shared = items.elements - (one_table ? pages.of(0).bytes() / width : 0);
  const bool is_zeroed = zero_ahead(context, entries, items, dense, pages);
  // An entry takes about as long as eight bytes do, and a lone one as long as a few lines.
  const int parts = is_zeroed ? parts_for(context, entries.live(), kLoneElementBytes)
                              : parts_for(context, shared + entries.live() * 8 / width, width);
  const StagingBuffers buffers(context, &dense, width, kBlockBytes / width, parts);
  for_each_stretch(context, items, parts, [&](int part) {
    return Expander(entries, index, items, dense, pages, is_zeroed, buffers, part);
  });
}

}  // namespace rle::cpu
