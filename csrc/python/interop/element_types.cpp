#include "python/interop/element_types.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace rle::python {
namespace {

constexpr ElementType kTypes[] = {{"bool", kDLBool, 8},
                                  {"uint4", kDLUInt, 4},
                                  {"uint8", kDLUInt, 8},
                                  {"uint16", kDLUInt, 16},
                                  {"uint32", kDLUInt, 32},
                                  {"uint64", kDLUInt, 64},
                                  {"int4", kDLInt, 4},
                                  {"int8", kDLInt, 8},
                                  {"int16", kDLInt, 16},
                                  {"int32", kDLInt, 32},
                                  {"int64", kDLInt, 64},
                                  {"float4_e2m1fn_x2", kDLFloat4_e2m1fn, 8, 2},
                                  {"float8_e4m3fn", kDLFloat8_e4m3fn, 8},
                                  {"float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8},
                                  {"float8_e5m2", kDLFloat8_e5m2, 8},
                                  {"float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 8},
                                  {"float8_e8m0fnu", kDLFloat8_e8m0fnu, 8},
                                  {"float16", kDLFloat, 16},
                                  {"bfloat16", kDLBfloat, 16},
                                  {"float32", kDLFloat, 32},
                                  {"float64", kDLFloat, 64},
                                  {"complex64", kDLComplex, 64},
                                  {"complex128", kDLComplex, 128}};

template <class Predicate>
const ElementType* find_type(Predicate test) {
  const auto* found = std::ranges::find_if(kTypes, test);
  return found == std::end(kTypes) ? nullptr : found;
}

const ElementType* type_of_width(DLDataTypeCode code, int64_t width) {
  return width >= 1 && width <= 16 ? type_of_dlpack(code, static_cast<int>(width) * 8) : nullptr;
}

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

}  // namespace

const ElementType* type_named(std::string_view name) {
  return find_type([&](const ElementType& type) { return type.name == name; });
}

const ElementType* type_of_dlpack(int code, int bits, int lanes) {
  return find_type([&](const ElementType& type) {
    return static_cast<int>(type.code) == code && type.bits == bits * type.lanes &&
           (type.lanes == 1 || type.lanes == lanes);
  });
}

const ElementType* type_of_typestr(std::string_view typestr) {
  if (typestr.size() < 3 || !is_one_of(typestr[0], "<>|=")) return nullptr;
  int64_t width = 0;
  const char* end = typestr.data() + typestr.size();
  if (std::from_chars(typestr.data() + 2, end, width).ptr != end) return nullptr;
  switch (typestr[1]) {
    case 'b':
      return type_of_width(kDLBool, width);
    case 'u':
      return type_of_width(kDLUInt, width);
    case 'i':
      return type_of_width(kDLInt, width);
    case 'f':
      return type_of_width(kDLFloat, width);
    case 'c':
      return type_of_width(kDLComplex, width);
    default:
      return nullptr;
  }
}

// The size of a format code depends on the platform and the prefix, so the code gives only the kind
// of number, and `width` gives the size.
const ElementType* type_of_format(std::string_view format, int64_t width) {
  if (!format.empty() && is_one_of(format[0], "@=<>!^")) format.remove_prefix(1);
  if (format == "Zf" || format == "Zd" || format == "F" || format == "D") {
    return type_of_width(kDLComplex, width);
  }
  if (format.size() != 1) return nullptr;
  if (format[0] == '?') return type_of_width(kDLBool, width);
  if (is_one_of(format[0], "cBHILQN")) return type_of_width(kDLUInt, width);
  if (is_one_of(format[0], "bhilqn")) return type_of_width(kDLInt, width);
  return is_one_of(format[0], "efd") ? type_of_width(kDLFloat, width) : nullptr;
}

bool is_foreign_order(std::string_view text) {
  return !text.empty() &&
         is_one_of(text[0], std::endian::native == std::endian::little ? ">!" : "<");
}

}  // namespace rle::python
