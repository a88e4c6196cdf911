// The element types that foreign arrays may have, as each protocol spells them.
#pragma once

#include <ATen/dlpack.h>

#include <string_view>

namespace rle::python {

struct ElementType {
  std::string_view name;  // NumPy, ml_dtypes and torch agree on it.
  DLDataTypeCode code;
  int bits;
  int lanes = 1;  // How many numbers share those bits.

  // A 4-bit integer counts as the byte that it unpacks to.
  int width() const { return (bits + 7) / 8; }
};

inline constexpr const char* kAllowedTypes =
    "bool, integer, complex64, complex128 or a real float that torch has";

// Each of these returns null for a type that torch cannot hold.
const ElementType* type_named(std::string_view name);
const ElementType* type_of_dlpack(int code, int bits, int lanes = 1);
const ElementType* type_of_typestr(std::string_view typestr);               // As in "<f4".
const ElementType* type_of_format(std::string_view format, int64_t width);  // As in "<f".

// Whether a typestr or a buffer's format starts with the byte order opposite to this machine's.
bool is_foreign_order(std::string_view text);

}  // namespace rle::python
