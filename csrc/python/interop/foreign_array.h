// What every exchange protocol is parsed into. Nothing here reads the memory that it describes.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "python/interop/element_types.h"

namespace rle::python {

// Refuses a type or dtype. Python sees a TypeError.
struct WrongType : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// NumPy's limit, and that of most of torch.
inline constexpr int kMaxDims = 64;

struct ForeignArray {
  uintptr_t address = 0;  // The address of the element whose indices are all 0.
  const ElementType* type = nullptr;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In bytes, or in half bytes if `packed`.
  bool cuda = false;
  std::optional<int32_t> device_index;  // Not given by the CUDA array interface.
  std::optional<uintptr_t> stream;      // The producer may have pending work on this stream.
  bool readonly = false;
  bool copied = false;   // The producer exported a copy, so writes would not reach it.
  bool swapped = false;  // The byte order is foreign.
  bool packed = false;   // 4-bit elements lie two to a byte, the first in the low half.

  // The size of an element in the unit of `strides`.
  int64_t step() const { return packed ? 1 : type->width(); }
  bool empty() const;
};

// The elements lie from `begin` up to `end`, counted from `address` in the unit of the strides.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};

// Checks the geometry, and fills in row-major strides if there are none. Errors name `source`.
Reach validate(ForeignArray& array, const std::string& source);

// Refuses a null address, and elements past either end of the address space.
void validate_address(const ForeignArray& array, Reach reach, const std::string& source);

// Why no tensor can describe this memory, as the end of a sentence about the array.
std::optional<std::string> layout_obstacle(const ForeignArray& array);

// Memory in the form that a tensor can have.
struct ArrayView {
  uintptr_t address;
  const ElementType* type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
};

// Needs an array that is not empty and has no layout_obstacle.
ArrayView view_of(const ForeignArray& array);

// How to copy any array that is not empty with tensor operations, and so on any device: view
// `memory` (split into half bytes, if packed) with this geometry, and flip the `reversed` dims.
// Read in row-major order, the result has the bytes of the elements in this machine's order.
struct CopyPlan {
  ArrayView memory;  // 1-D, of the widest integers that every element is made of.
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  std::vector<int64_t> reversed;
};

CopyPlan copy_plan_of(const ForeignArray& array);

}  // namespace rle::python
