// Describes a blob on the host without decoding it, for `python -m rle inspect`.
#include "python/blobs.h"

#include <pybind11/stl.h>

#include <array>
#include <string_view>

#include "core/blob/checksum.h"
#include "core/blob/format.h"
#include "core/errors.h"

namespace rle::python {
namespace {

pybind11::dict describe_blob(std::string_view bytes) {
  using pybind11::literals::operator""_a;
  const blob::Header header = blob::parse_header(bytes, std::ssize(bytes));
  if (header.has_checksum) {
    const int64_t at = blob::sections_of(header, header.body).checksum;
    const char* const data = bytes.data();
    const uint64_t sum = blob::sum_pages(
        data, at, 0, [](const char* page, int size) { return blob::sum_words(page, 0, size); });
    if (std::memcmp(&sum, data + at, sizeof(sum)) != 0)
      refuse("blob is damaged: its bytes do not match its checksum");
  }
  constexpr std::array kKinds{"tensor", "Runs", "SparseRuns", "delta"};
  constexpr std::array kMethods{"raw", "runs", "sparse", "flagged"};
  return pybind11::dict("kind"_a = kKinds.at(static_cast<size_t>(header.kind)),
                        "method"_a = kMethods.at(static_cast<size_t>(header.body.method)),
                        "dtype"_a = name_of(header.dtype), "shape"_a = header.shape,
                        "values"_a = header.body.count, "version"_a = header.body.version);
}

}  // namespace

void bind_blobs(pybind11::module_& module) { module.def("describe_blob", &describe_blob); }

}  // namespace rle::python
