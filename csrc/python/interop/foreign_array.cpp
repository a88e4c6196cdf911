#include "python/interop/foreign_array.h"

#include <algorithm>
#include <cstdlib>

#include "core/errors.h"
#include "core/layout.h"

namespace rle::python {
namespace {

// Null if the distance from the first element to the last does not fit int64.
std::optional<Reach> reach_of(const ForeignArray& array) {
  if (array.empty()) return Reach{};
  Reach reach{0, array.step()};
  for (size_t dim = 0; dim < array.shape.size(); ++dim) {
    int64_t distance = 0;
    if (__builtin_mul_overflow(array.shape[dim] - 1, array.strides[dim], &distance)) return {};
    int64_t& side = distance < 0 ? reach.begin : reach.end;
    if (__builtin_add_overflow(side, distance, &side)) return {};
  }
  int64_t length = 0;
  if (__builtin_sub_overflow(reach.end, reach.begin, &length)) return {};
  return reach;
}

// Converts a range of half bytes to the whole bytes that cover it.
Reach in_bytes(const ForeignArray& array, Reach reach) {
  if (!array.packed) return reach;
  return {reach.begin / 2 + reach.begin % 2, reach.end / 2 + reach.end % 2};
}

// The largest power of two, up to `limit`, that divides the address and every stride in use.
int64_t alignment_of(const ForeignArray& array, int64_t limit) {
  uint64_t bits = array.address | static_cast<uint64_t>(limit);
  for (size_t dim = 0; dim < array.shape.size(); ++dim) {
    if (array.shape[dim] > 1) bits |= static_cast<uint64_t>(array.strides[dim]);
  }
  return static_cast<int64_t>(bits & -bits);
}

}  // namespace

bool ForeignArray::empty() const { return std::ranges::find(shape, 0) != shape.end(); }

Reach validate(ForeignArray& array, const std::string& source) {
  const std::string shape_name = "the shape in " + source;
  if (array.shape.size() > kMaxDims) {
    refuse(shape_name, " must have at most ", kMaxDims, " dims, but has ", array.shape.size());
  }
  checked_numel(array.shape, shape_name.c_str());

  std::vector<int64_t> row_major(array.shape.size());
  int64_t stride = array.step();
  for (size_t dim = array.shape.size(); dim-- > 0;) {
    row_major[dim] = stride;
    if (__builtin_mul_overflow(stride, std::max<int64_t>(array.shape[dim], 1), &stride)) {
      refuse(shape_name, " must need fewer than 2^63 bytes, but got ", shape_text(array.shape),
             " of ", array.type->name);
    }
  }
  if (array.strides.empty()) array.strides = row_major;
  array.swapped = array.swapped && array.type->width() > 1;

  const std::optional<Reach> reach = reach_of(array);
  if (!reach) {
    refuse("the strides in ", source, " must span fewer than 2^63 bytes, but got ",
           shape_text(array.strides), " for shape ", shape_text(array.shape));
  }
  // The stride of a dim of size 1 is never used, so producers may put any value there.
  for (size_t dim = 0; dim < array.shape.size(); ++dim) {
    const bool usable = array.strides[dim] >= 0 && array.strides[dim] % array.step() == 0;
    if (array.shape[dim] == 1 && !usable) array.strides[dim] = row_major[dim];
  }
  return *reach;
}

void validate_address(const ForeignArray& array, Reach reach, const std::string& source) {
  if (array.empty()) return;
  if (array.address == 0) {
    refuse("the data in ", source, " may be null only for an empty array, but the shape is ",
           shape_text(array.shape));
  }
  const auto [begin, end] = in_bytes(array, reach);
  uintptr_t border = 0;
  if (__builtin_add_overflow(array.address, begin, &border) ||
      __builtin_add_overflow(array.address, end, &border)) {
    refuse("the data in ", source, " must stay inside the address space, but leaves it with shape ",
           shape_text(array.shape), " and strides ", shape_text(array.strides));
  }
}

std::optional<std::string> layout_obstacle(const ForeignArray& array) {
  if (array.type->bits == 4) return "holds 4-bit integers, which must be unpacked";
  if (array.empty()) return {};
  if (array.swapped) return "has a foreign byte order";
  if (std::ranges::any_of(array.strides, [](int64_t stride) { return stride < 0; })) {
    return concat("has negative strides, ", shape_text(array.strides), " bytes");
  }
  const int width = array.type->width();
  if (std::ranges::any_of(array.strides, [&](int64_t stride) { return stride % width != 0; })) {
    return concat("has misaligned strides: ", shape_text(array.strides),
                  " bytes are no multiple of the element size, ", width);
  }
  if (array.address % width != 0) {
    return concat("has a misaligned address, which is no multiple of the element size, ", width);
  }
  return {};
}

ArrayView view_of(const ForeignArray& array) {
  ArrayView view{array.address, array.type, array.shape, array.strides};
  for (int64_t& stride : view.strides) stride /= array.type->width();
  return view;
}

CopyPlan copy_plan_of(const ForeignArray& array) {
  const int64_t width = array.type->width();
  const int64_t piece = array.swapped ? 1 : alignment_of(array, std::min<int64_t>(width, 8));
  const Reach reach = reach_of(array).value_or(Reach{});
  const auto [begin, end] = in_bytes(array, reach);

  CopyPlan plan;
  const auto* integers = type_of_dlpack(kDLInt, static_cast<int>(piece) * 8);
  plan.memory = {array.address + begin, integers, {(end - begin) / piece}, {1}};
  plan.offset = array.packed ? reach.begin - 2 * begin : 0;
  const auto add_dim = [&](int64_t size, int64_t stride, bool reversed) {
    if (size == 1) return;
    if (reversed) plan.reversed.push_back(std::ssize(plan.shape));
    plan.shape.push_back(size);
    plan.strides.push_back(stride / piece);
  };
  for (size_t dim = 0; dim < array.shape.size(); ++dim) {
    add_dim(array.shape[dim], std::abs(array.strides[dim]), array.strides[dim] < 0);
  }
  // The two parts of a complex number are swapped one by one.
  const int64_t parts = array.swapped && array.type->code == kDLComplex ? 2 : 1;
  add_dim(parts, width / parts, false);
  add_dim(width / parts / piece, piece, array.swapped);
  return plan;
}

}  // namespace rle::python
