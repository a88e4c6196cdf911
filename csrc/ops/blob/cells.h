// The tables in which rle/sync/_cells.py describes cells. See Note [Cells] in core/blob/cells.h.
#pragma once

#include <map>
#include <type_traits>

#include "ops/blob/sources.h"

namespace rle::ops {

// Where the changes of a cell are staged.
struct StagedRow {
  int64_t arena;
  int64_t places;  // In bytes from the arena's start, or -1 if every element has a value.
  int64_t values;
  int64_t count;
  int64_t adds;
};

// One dim of a cell. A geometry holds, for each cell, its number of dims and then these.
struct CellDim {
  int64_t start;  // In the piece or tensor that the cell is a part of.
  int64_t size;
  int64_t extent;  // Of that piece or tensor.
  int64_t origin;  // The start in the trainer's whole tensor.
  int64_t whole;
};

template <class Row>
std::span<Row> host_rows(Tensor& table, const char* name) {
  const int64_t bytes = table.numel() * int64_t{sizeof(int64_t)};
  if (!table.is_cpu() || dtype_of(table, name) != Dtype::kInt64 || !table.is_contiguous() ||
      !is_aligned(table, Dtype::kInt64) || bytes % sizeof(Row) != 0) {
    refuse(name, " must be contiguous int64 on the CPU, with ", sizeof(Row) / 8, " to a row");
  }
  Call call(table, name);
  if constexpr (std::is_const_v<Row>) {
    return {reinterpret_cast<Row*>(call.read(table, name)), bytes / sizeof(Row)};
  } else {
    return {reinterpret_cast<Row*>(call.write(table, name)), bytes / sizeof(Row)};
  }
}

class CellGeometry {
 public:
  CellGeometry(std::span<const int64_t>& numbers, std::span<const int64_t> shape) {
    const size_t length = shape.size() * sizeof(CellDim) / sizeof(int64_t);
    if (numbers.size() <= length || numbers[0] != std::ssize(shape)) misfit(shape);
    dims_ = {reinterpret_cast<const CellDim*>(numbers.data() + 1), shape.size()};
    numbers = numbers.subspan(1 + length);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const CellDim& part = dims_[dim];
      if (part.extent != shape[dim] || part.start < 0 || part.size < 1 ||
          part.size > part.extent - part.start) {
        misfit(shape);
      }
      size_ *= part.size;
    }
    if (size_ > INT32_MAX) refuse("a cell must have under 2^31 elements, but has ", size_);
  }

  int64_t size() const { return size_; }

  Shape sizes() const {
    Shape sizes;
    for (const CellDim& dim : dims_) sizes.push_back(dim.size);
    return sizes;
  }

  int64_t offset(std::span<const int64_t> strides) const {
    int64_t offset = 0;
    for (size_t dim = 0; dim < dims_.size(); ++dim) offset += dims_[dim].start * strides[dim];
    return offset;
  }

  // Describes the cell whose first element is at `data`, and appends its axes.
  blob::Cell cell(char* data, Dtype dtype, std::span<const int64_t> strides,
                  std::vector<blob::Axis>& axes) const {
    const auto first_axis = static_cast<int>(axes.size());
    axes.push_back({1, 1, 1});
    uint64_t origin = 0;
    uint64_t step = 1;
    for (size_t dim = dims_.size(); dim-- > 0; step *= dims_[dim].whole) {
      origin += dims_[dim].origin * step;
      const blob::Axis outer{static_cast<uint32_t>(dims_[dim].size), strides[dim], step};
      blob::Axis& inner = axes.back();
      if (outer.size == 1) continue;
      const bool continues = outer.step == inner.step * inner.size;
      if (continues && inner.size == 1) {
        inner = outer;
      } else if (continues && outer.stride == inner.stride * inner.size) {
        inner.size *= outer.size;
      } else {
        axes.push_back(outer);
      }
    }
    return {.data = data,
            .origin = origin,
            .size = static_cast<uint32_t>(size_),
            .first_axis = first_axis,
            .rank = static_cast<int>(axes.size()) - first_axis,
            .width = width_of(dtype),
            .bools = dtype == Dtype::kBool};
  }

  // Sets the bounds of a selection from a piece, and appends its ranges.
  void bound(blob::Selection& selection, std::vector<blob::Range>& ranges) const {
    selection.first_range = static_cast<int>(ranges.size());
    ranges.push_back({1, 0, 1});
    uint32_t step = 1;
    for (size_t dim = dims_.size(); dim-- > 0;) {
      const blob::Range outer{static_cast<uint32_t>(dims_[dim].extent),
                              static_cast<uint32_t>(dims_[dim].start),
                              static_cast<uint32_t>(dims_[dim].size)};
      selection.first += outer.start * step;
      selection.last += (outer.start + outer.size - 1) * step;
      step *= outer.whole;
      if (blob::Range& inner = ranges.back(); inner.size == inner.whole) {
        inner = {outer.whole * inner.whole, outer.start * inner.whole, outer.size * inner.whole};
      } else {
        ranges.push_back(outer);
      }
    }
    selection.rank = static_cast<int>(ranges.size()) - selection.first_range;
  }

 private:
  [[noreturn]] static void misfit(std::span<const int64_t> shape) {
    refuse("a cell does not fit the shape ", shape_text(shape));
  }

  std::span<const CellDim> dims_;
  int64_t size_ = 1;
};

inline Shape packed_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

// Copies between cells and packed values, in a batch for each width.
class CellCopies {
 public:
  void add(int width, const char* from, const Layout& from_layout, char* to,
           const Layout& to_layout, int64_t size) {
    if (size == 0) return;
    auto& [sources, targets] = batches_.try_emplace(width, of(width), of(width)).first->second;
    sources.add(from, from_layout, size);
    targets.add(to, to_layout, size);
  }

  // This must outlive the jobs.
  void append_jobs(Call& call, std::vector<blob::Job>& jobs) const {
    for (const auto& [width, pair] : batches_)
      jobs.push_back(call.backend().blobs.copy(call, pair.first, pair.second));
  }

  static Layout packed(int64_t size) { return {1, {size}, {1}}; }

 private:
  static Dtype of(int width) { return width > 8 ? Dtype::kComplex128 : unsigned_of(width); }

  std::map<int, std::pair<blob::Batch, blob::Batch>> batches_;
};

}  // namespace rle::ops
