// Versions 1 and 2 of the packed format, which docs/formats.md specifies. They may gain dtypes, and
// nothing else here may change.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/bits.h"
#include "core/blob/streams.h"
#include "core/dtype.h"

namespace rle::blob {

inline constexpr size_t kMaxDims = UINT16_MAX;

enum class Kind : uint8_t { kTensor = 0, kRuns = 1, kSparseRuns = 2, kDelta = 3 };
enum class Method : uint8_t { kRaw = 0, kRuns = 1, kSparse = 2, kFlagged = 3 };
enum class Predictor : uint8_t { kNone = 0, kBase = 1, kRows = 2, kAlternate = 3 };

struct Header {
  Kind kind = Kind::kTensor;
  Dtype dtype = Dtype::kUInt8;
  std::vector<int64_t> shape{};
  int64_t elements = 0;
  bool has_checksum = false;
  uint64_t base_checksum = 0;

  struct Body {
    Method method = Method::kRaw;
    int64_t count = 0;   // The number of stored values.
    int code_width = 0;  // 0 if a bitmask gives the positions, or if the body is raw.
    int long_width = 0;
    int64_t long_count = 0;
    // Version 2 has no long steps. It stores `predictor` and `coded_bytes` in their place.
    uint32_t version = 1;
    Predictor predictor = Predictor::kNone;
    int64_t coded_bytes = 0;  // The total size of the chunks.

    bool has_bitmask() const { return method != Method::kRaw && code_width == 0; }
  } body{};

  // Gives steps the same dtype that the encoders give them.
  Dtype step_dtype() const { return elements > INT32_MAX ? Dtype::kInt64 : Dtype::kInt32; }

  // The length of a row: the last size of the shape that is not 1, or 0 if there is none.
  int64_t row() const;
};

bool suits(Predictor predictor, const Header& header, const Header::Body& body);

// The counts and widths of the streams of a body of version 2.
Streams streams_of(const Header& header, const Header::Body& body);

// Where each section begins. Sums stop at kInt64Max, so any header may be measured.
struct Sections {
  int64_t values;
  int64_t positions;  // The bitmask or the codes.
  int64_t longs;
  int64_t flags;
  int64_t sizes;  // Version 2 has `sizes` and `chunks`, and none of the sections above.
  int64_t chunks;
  int64_t checksum;
  int64_t end;
};

Sections sections_of(const Header& header, const Header::Body& body);

// The number that stands for a dtype in a header.
int code_of(Dtype dtype);

// The sign of a real float, and the lowest bit of anything else.
Bits128 flag_bit_of(Dtype dtype);

std::string write_header(const Header& header);

// An upper bound on the bytes that parse_header needs of a blob that starts with `prefix`.
int64_t header_bound(std::span<const char> prefix);

// Refuses anything but a valid header for a blob of `blob_size` bytes.
Header parse_header(std::span<const char> prefix, int64_t blob_size);

}  // namespace rle::blob
