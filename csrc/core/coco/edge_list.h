#pragma once

#include <cstring>
#include <memory>
#include <utility>

#include "core/coco/edges.h"

namespace rle::coco {

// The edges of masks that are made on the host, one after another.
class EdgeList {
 public:
  EdgeList() { grow(0); }

  void clear() { size_ = 0; }

  int64_t size() const { return size_; }
  const uint32_t* data() const { return edges_.get(); }
  MaskRuns only_mask() const { return {data(), size_ / 2}; }

  // Makes room for a caller that writes up to `count` edges itself, and then commits as many as it
  // wrote.
  uint32_t* room(int64_t count) {
    if (capacity_ - size_ < count) [[unlikely]]
      grow(count);
    return edges_.get() + size_;
  }
  void commit(int64_t count) { size_ += count; }

  void add_mask(MaskRuns runs) {
    if (runs.count > 0)
      std::memcpy(room(2 * runs.count), runs.edges, 2 * runs.count * sizeof(uint32_t));
    commit(2 * runs.count);
  }

 private:
  friend class EdgeSink;

  [[gnu::noinline]] void grow(int64_t more) {
    capacity_ = max_of<int64_t>(2 * size_ + more, 256);
    auto larger = std::make_unique_for_overwrite<uint32_t[]>(capacity_);
    if (size_ > 0) std::memcpy(larger.get(), edges_.get(), size_ * sizeof(uint32_t));
    edges_ = std::move(larger);
  }

  std::unique_ptr<uint32_t[]> edges_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
};

// Appends one mask to a list. The list's size includes the mask once the sink is destroyed. See
// Note [Generators]. A local sink stays in registers, which the list's own fields would not.
class EdgeSink {
 public:
  explicit EdgeSink(EdgeList& list) : list_(list), first_(list.size_) { open(); }
  ~EdgeSink() { close(); }

  EdgeSink(const EdgeSink&) = delete;
  EdgeSink& operator=(const EdgeSink&) = delete;

  void toggle(int64_t edge) {
    reserve(1);
    if (next_ - list_.data() > first_ && next_[-1] == edge) {
      --next_;
    } else {
      *next_++ = static_cast<uint32_t>(edge);
    }
  }

  // Adds a run, which must not be empty or begin before the last one ends. A mask is written either
  // by runs or by edges.
  void add(int64_t begin, int64_t end) {
    reserve(2);
    if (begin == last_end_) [[unlikely]] {
      --next_;
    } else {
      *next_++ = static_cast<uint32_t>(begin);
    }
    *next_++ = static_cast<uint32_t>(end);
    last_end_ = end;
  }

  // `copy` and `append_if` take only edges that lie after all edges so far.
  void copy(const uint32_t* edges, int64_t count) {
    if (count == 0) return;
    reserve(count);
    std::memcpy(next_, edges, count * sizeof(uint32_t));
    next_ += count;
  }

  // Has no branch on `wanted`.
  void append_if(bool wanted, uint32_t edge) {
    reserve(1);
    *next_ = edge;
    next_ += wanted ? 1 : 0;
  }

 private:
  void open() {
    next_ = list_.edges_.get() + list_.size_;
    limit_ = list_.edges_.get() + list_.capacity_;
  }
  void close() { list_.size_ = next_ - list_.data(); }

  [[gnu::always_inline]] void reserve(int64_t count) {
    if (limit_ - next_ >= count) [[likely]]
      return;
    close();
    list_.grow(count);
    open();
  }

  EdgeList& list_;
  int64_t first_;
  uint32_t* next_ = nullptr;
  uint32_t* limit_ = nullptr;
  int64_t last_end_ = -1;
};

}  // namespace rle::coco
