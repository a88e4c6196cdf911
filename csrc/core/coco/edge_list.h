#pragma once

#include <cstring>
#include <memory>
#include <utility>

#include "core/coco/edges.h"

namespace rle::coco {

// The edges of masks that are made on the host, one after another. It is a sink for generators.
class EdgeList {
 public:
  EdgeList() { grow(0); }

  // What follows belongs to a new mask, and cancels nothing before.
  void start_mask() { first_ = size_; }
  void clear() { first_ = size_ = 0; }

  int64_t size() const { return size_; }
  const uint32_t* data() const { return edges_.get(); }
  MaskRuns last_mask() const { return {data() + first_, (size_ - first_) / 2}; }

  void toggle(int64_t edge) {
    if (size_ == capacity_) [[unlikely]]
      grow(1);
    put(edge);
  }

  // A run that is not empty, and begins no earlier than the last one ends.
  void add(int64_t begin, int64_t end) {
    if (capacity_ - size_ < 2) [[unlikely]]
      grow(2);
    put(begin);
    edges_[size_++] = static_cast<uint32_t>(end);
  }

  // For a caller that writes up to `count` edges itself, and then commits those that it wrote.
  uint32_t* room(int64_t count) {
    if (capacity_ - size_ < count) [[unlikely]]
      grow(count);
    return edges_.get() + size_;
  }
  void commit(int64_t count) { size_ += count; }

  // Edges after all so far.
  void copy(const uint32_t* edges, int64_t count) {
    uint32_t* next = room(count);
    commit(count);
    if (count > 2) {
      std::memcpy(next, edges, count * sizeof(uint32_t));
    } else if (count > 0) {
      next[0] = edges[0];
      next[count - 1] = edges[count - 1];
    }
  }

 private:
  void put(int64_t edge) {
    if (size_ > first_ && edges_[size_ - 1] == edge) {
      --size_;
    } else {
      edges_[size_++] = static_cast<uint32_t>(edge);
    }
  }

  [[gnu::noinline]] void grow(int64_t more) {
    capacity_ = greater<int64_t>(2 * (size_ + more), 256);
    auto larger = std::make_unique_for_overwrite<uint32_t[]>(capacity_);
    if (size_ > 0) std::memcpy(larger.get(), edges_.get(), size_ * sizeof(uint32_t));
    edges_ = std::move(larger);
  }

  std::unique_ptr<uint32_t[]> edges_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
  int64_t first_ = 0;
};

}  // namespace rle::coco
