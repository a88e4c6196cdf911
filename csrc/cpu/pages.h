// Note [Fresh pages]
// A big output often lies in pages that the system has yet to map. Mapping them takes longer than
// any kernel takes to fill them, so two things pay:
//  - One request maps many pages at half the cost of a fault for each.
//  - They arrive zeroed, so a decoder need not zero them again.
//
// Zeros are promised only for private anonymous memory, and only after MADV_DONTNEED, since a page
// that is not resident may be in swap. MADV_FREE fails on all other memory: shared, locked, or
// backed by a file. Pages that are resident are never given back, as memset is faster.
#pragma once

#include <cstdint>

#include "core/context.h"

namespace rle::cpu {

// The longest stretch of unmapped pages within a contiguous output that the call allocated.
class FreshPages {
 public:
  // Allocators keep the memory of smaller outputs mapped.
  static constexpr int64_t kLeastBytes = 128 << 10;
  // The bytes that are mapped at a time: few enough that the zeroed pages are still in the cache
  // when they are written.
  static constexpr int64_t kBatchBytes = 256 << 10;
  // The bytes that one page table covers. Threads that map pages within one table wait for each
  // other's lock.
  static constexpr int64_t kTableBytes = 2 << 20;

  enum class Need : bool { kAnyContent, kZeros };

  FreshPages() = default;
  // Must be constructed before any write to the output.
  FreshPages(const Context& context, void* data, int64_t bytes, Need need = Need::kAnyContent) {
    if (bytes >= kLeastBytes && context.allocated(data))
      find(static_cast<char*>(data), bytes, need);
  }

  bool any() const { return begin_ != end_; }
  int64_t bytes() const { return end_ - begin_; }

  // Maps the fresh pages of a range that is about to be written. It is only a hint.
  void map(char* data, int64_t bytes) const;

  // Zeroes a range that has not been written yet.
  void zero(char* data, int64_t bytes) const;

 private:
  void find(char* data, int64_t bytes, Need need);

  char* begin_ = nullptr;
  char* end_ = nullptr;
  bool zeroed_ = false;
};

}  // namespace rle::cpu
