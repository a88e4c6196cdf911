#pragma once

#include <vector>

#include "core/runs/entries.h"

namespace rle::blob {

// Tensors of one dtype, as the items of one call of the pipeline. Kernels read bools as 0 or 1.
class Batch {
 public:
  explicit Batch(Dtype dtype) : dtype_(dtype) { operand_.bools = dtype == Dtype::kBool; }

  Batch(Batch&&) = default;  // A Batch cannot be copied, since it points into its own vectors.

  void add(const void* data, const Layout& layout, int64_t size) {
    char* first = static_cast<char*>(const_cast<void*>(data));
    // One tensor needs no tables.
    if (items_.count == 0) {
      operand_.data = first;
      operand_.layout = layout;
      items_ = Items::uniform(1, size);
      return;
    }
    if (list_.empty()) {
      starts_.push_back(0);
      layouts_.push_back({1, {kInt64Max}, {1}});  // All contiguous items share this layout.
      append(operand_.data, operand_.layout, items_.elements);
    }
    append(first, layout, size);
    operand_ = {nullptr,     list_.data(),  layouts_.data(), std::ssize(layouts_),
                layouts_[0], operand_.bools};
    items_ = {std::ssize(list_), starts_.back(), 0, starts_.data()};
  }

  void add(const Column& column, int64_t size) {
    add(column.data, {1, {size}, {column.stride}}, size);
  }

  Dtype dtype() const { return dtype_; }
  int width() const { return width_of(dtype_); }
  const Items& items() const { return items_; }
  const Operand& operand() const { return operand_; }

 private:
  void append(char* data, const Layout& layout, int64_t size) {
    if (!layout.contiguous()) layouts_.push_back(layout);
    list_.push_back({data, layout.contiguous() ? 0 : std::ssize(layouts_) - 1});
    starts_.push_back(starts_.back() + size);
  }

  Dtype dtype_;
  Items items_{0};
  Operand operand_{.layout = {1, {0}, {1}}};
  std::vector<int64_t> starts_;
  std::vector<Operand::Listed> list_;
  std::vector<Layout> layouts_;
};

}  // namespace rle::blob
