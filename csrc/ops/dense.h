// The dense side of a call: one tensor, a tensor of items along dim 0, or a list of tensors.
#pragma once

#include "core/items.h"
#include "ops/call.h"

namespace rle::ops {

enum class Grouping : uint8_t { kSingle, kStacked, kListed };

// CUB's scans take under 2^31 items. The CPU has the same limit, so that both devices agree.
void check_item_count(int64_t count, const char* name);

// The sizes of the items.
class ItemSizes {
 public:
  // For kSingle and kStacked.
  ItemSizes(std::span<const int64_t> shape, Grouping grouping, const char* name);
  explicit ItemSizes(std::span<const Shape> shapes);
  ItemSizes(std::span<const Tensor> tensors, Grouping grouping, const char* name);

  ItemSizes(const ItemSizes&) = delete;
  ItemSizes& operator=(const ItemSizes&) = delete;

  const Items& items() const { return items_; }
  int64_t largest() const { return largest_; }

 private:
  void set_whole(std::span<const int64_t> shape, Grouping grouping, const char* name);
  void append(int64_t size);

  Items items_;
  int64_t largest_ = 0;
  std::vector<int64_t> starts_;
};

// One argument's tensors, checked to share a dtype and the call's device.
class Dense {
 public:
  enum class Access : bool { kRead, kWrite };

  // There is at least one tensor. They must outlive this.
  Dense(const Call& call, std::span<Tensor> tensors, Grouping grouping, const char* name,
        Access access);

  Dense(const Dense&) = delete;
  Dense& operator=(const Dense&) = delete;

  const Operand& operand() const { return operand_; }
  Dtype dtype() const { return dtype_; }

  // Refuses unless it has a tensor of the same shape for each of `other`.
  void require_shapes_of(const Dense& other) const;

 private:
  std::string name_of_item(size_t item) const;

  std::span<Tensor> tensors_;
  Grouping grouping_;
  const char* name_;
  Dtype dtype_;
  Operand operand_;
  std::vector<Operand::Listed> list_;
  std::vector<Layout> layouts_;
};

// Operators take a batch as a list of tensors. If `stacked`, the list has one tensor, and the
// items are its slices along dim 0.
Grouping grouping_of(const Tensors& tensors, bool stacked, const char* name);

}  // namespace rle::ops
