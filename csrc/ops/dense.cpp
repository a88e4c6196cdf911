#include "ops/dense.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/errors.h"

namespace rle::ops {
namespace {

bool same_layout(const Layout& a, const Layout& b) {
  return a.rank == b.rank && std::equal(a.sizes, a.sizes + a.rank, b.sizes) &&
         std::equal(a.strides, a.strides + a.rank, b.strides);
}

}  // namespace

void check_item_count(int64_t count, const char* name) {
  if (count > INT32_MAX) refuse(name, " must have fewer than 2^31 items, but has ", count);
}

ItemSizes::ItemSizes(std::span<const int64_t> shape, Grouping grouping, const char* name) {
  set_whole(shape, grouping, name);
}

ItemSizes::ItemSizes(std::span<const Shape> shapes) : items_{0} {
  for (const Shape& shape : shapes) append(checked_numel(shape, "shapes"));
}

ItemSizes::ItemSizes(std::span<const Tensor> tensors, Grouping grouping, const char* name)
    : items_{0} {
  if (grouping != Grouping::kListed) {
    set_whole(shape_of(tensors[0]), grouping, name);
    return;
  }
  starts_.reserve(tensors.size() + 1);
  for (const Tensor& tensor : tensors) append(tensor.numel());
}

void ItemSizes::set_whole(std::span<const int64_t> shape, Grouping grouping, const char* name) {
  const int64_t elements = checked_numel(shape, name);
  if (grouping == Grouping::kStacked && shape.empty()) {
    refuse(name, " must have a dim 0 to hold the items of a batch, but is 0-dim");
  }
  const int64_t count = grouping == Grouping::kStacked ? shape[0] : 1;
  check_item_count(count, name);
  largest_ = count > 0 ? elements / count : 0;
  items_ = Items::uniform(count, largest_);
}

void ItemSizes::append(int64_t size) {
  if (starts_.empty()) starts_.push_back(0);
  starts_.push_back(saturating_add(starts_.back(), size));
  if (starts_.back() == kInt64Max) refuse("a batch must have fewer than 2^63 - 1 elements in all");
  largest_ = max_of(largest_, size);
  items_ = {items_.count + 1, starts_.back(), 0, starts_.data()};
}

Dense::Dense(const Call& call, std::span<Tensor> tensors, Grouping grouping, const char* name,
             Access access)
    : tensors_(tensors),
      grouping_(grouping),
      name_(name),
      dtype_(dtype_of(tensors[0], name_of_item(0))) {
  const auto address_of = [&](Tensor& tensor, std::string_view blamed) {
    return access == Access::kWrite ? call.write(tensor, blamed)
                                    : const_cast<char*>(call.read(tensor, blamed));
  };
  if (grouping != Grouping::kListed) {
    operand_.data = address_of(tensors[0], name);
    operand_.layout = layout_of(tensors[0]);
    operand_.bools = dtype_ == Dtype::kBool;
    return;
  }

  // All contiguous items share the first layout, and the views of a split share another.
  layouts_.push_back({1, {kInt64Max}, {1}});
  list_.reserve(tensors.size());
  // Each item's name is written over the last, since a new string would cost as much as the checks.
  std::string buffer = concat(name, "[", tensors.size(), "]");
  char* const digits = buffer.data() + std::strlen(name) + 1;
  for (size_t item = 0; item < tensors.size(); ++item) {
    char* const bracket = std::to_chars(digits, &buffer.back(), item).ptr;
    *bracket = ']';
    const std::string_view blamed(buffer.data(), bracket + 1);
    const Dtype dtype = dtype_of(tensors[item], blamed);
    if (dtype != dtype_) {
      refuse(blamed, " must have the dtype of ", name_of_item(0), ", ", name_of(dtype_),
             ", but got ", name_of(dtype));
    }
    char* data = address_of(tensors[item], blamed);
    const Layout layout = layout_of(tensors[item]);
    if (!layout.contiguous() && !same_layout(layout, layouts_.back())) layouts_.push_back(layout);
    list_.push_back({data, layout.contiguous() ? 0 : std::ssize(layouts_) - 1});
  }
  operand_ = {nullptr,     list_.data(),          layouts_.data(), std::ssize(layouts_),
              layouts_[0], dtype_ == Dtype::kBool};
}

void Dense::require_shapes_of(const Dense& other) const {
  if (tensors_.size() != other.tensors_.size()) {
    refuse(name_, " must have as many items as ", other.name_, ", ", other.tensors_.size(),
           ", but has ", tensors_.size());
  }
  for (size_t item = 0; item < tensors_.size(); ++item) {
    const auto wanted = shape_of(other.tensors_[item]);
    const auto actual = shape_of(tensors_[item]);
    if (!std::ranges::equal(wanted, actual)) {
      refuse(name_of_item(item), " must have the shape of ", other.name_of_item(item), ", ",
             shape_text(wanted), ", but got ", shape_text(actual));
    }
  }
}

std::string Dense::name_of_item(size_t item) const {
  if (grouping_ != Grouping::kListed) return name_;
  return std::string(name_).append("[").append(std::to_string(item)).append("]");
}

Grouping grouping_of(const Tensors& tensors, bool stacked, const char* name) {
  if (stacked ? tensors.size() != 1 : tensors.empty()) {
    refuse(name, " must hold ", stacked ? "one tensor" : "a tensor or more", ", but holds ",
           tensors.size());
  }
  return stacked ? Grouping::kStacked : Grouping::kListed;
}

}  // namespace rle::ops
