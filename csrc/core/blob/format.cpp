#include "core/blob/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/blob/checksum.h"
#include "core/errors.h"
#include "core/layout.h"

namespace rle::blob {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 4> kMagic = {'\x89', 'R', 'L', 'E'};
constexpr uint32_t kLastVersion = 2;
constexpr int kHeaderAlignment = 16;
constexpr int kMaxSizeBytes = 9;

// A dtype's code is its index here.
constexpr std::array kDtypes = {
    Dtype::kBool,          Dtype::kUInt8,          Dtype::kUInt16,         Dtype::kUInt32,
    Dtype::kUInt64,        Dtype::kInt8,           Dtype::kInt16,          Dtype::kInt32,
    Dtype::kInt64,         Dtype::kFloat16,        Dtype::kBFloat16,       Dtype::kFloat32,
    Dtype::kFloat64,       Dtype::kComplex64,      Dtype::kComplex128,     Dtype::kFloat8E4M3FN,
    Dtype::kFloat8E5M2,    Dtype::kFloat8E4M3FNUZ, Dtype::kFloat8E5M2FNUZ, Dtype::kFloat8E8M0FNU,
    Dtype::kFloat4E2M1FNX2};
static_assert(kDtypes.size() == kDtypeCount);

// The header up to the shape, as it is stored.
struct Fields {
  std::array<char, 4> magic;
  uint32_t version;
  uint64_t header_checksum;  // Covers the rest of the header.
  Kind kind;
  uint8_t dtype;
  Method method;
  uint8_t code_width;
  uint8_t long_width;  // In version 2, the predictor.
  uint8_t has_checksum;
  uint16_t rank;
  int64_t count;
  int64_t long_count;  // In version 2, the bytes of the chunks.
  uint64_t base_checksum;
};
static_assert(sizeof(Fields) == 48);
constexpr int64_t kFieldBytes = sizeof(Fields);

int64_t padded_header(int64_t bytes) {
  return ceil_div(bytes, kHeaderAlignment) * kHeaderAlignment;
}

int64_t header_size(std::span<const int64_t> shape) {
  int64_t bytes = kFieldBytes;
  for (const int64_t size : shape) bytes += ceil_div(std::bit_width<uint64_t>(size | 1), 7);
  return padded_header(bytes);
}

// The checksum includes the version, so that a blob cannot pass for one of another version.
uint64_t header_checksum(std::span<const char> header, uint32_t version) {
  const std::span<const char> covered = header.subspan(offsetof(Fields, kind));
  return version - 1 +
         sum_pages(covered.data(), std::ssize(covered), 0,
                   [](const char* page, int bytes) { return sum_words(page, 0, bytes); });
}

int64_t bitmask_words_of(const Header& header) {
  return header.elements / 64 + (header.elements % 64 != 0 ? 1 : 0);
}

// The end of a section of `count` things that is padded to whole words.
int64_t section_end(int64_t begin, int64_t count, int width) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, width, &bytes) || bytes > kInt64Max - 7) return kInt64Max;
  return saturating_add(begin, ceil_div(bytes, 8) * 8);
}

[[noreturn]] void refuse_cut_header(int64_t blob_size) {
  refuse("blob is cut short or damaged: its ", blob_size, " bytes end within the header");
}

Fields read_fields(std::span<const char> prefix, int64_t blob_size) {
  Fields fields{};
  std::copy_n(prefix.begin(), min_of(prefix.size(), sizeof(Fields)),
              reinterpret_cast<char*>(&fields));
  if (prefix.size() >= kMagic.size() && fields.magic != kMagic) {
    refuse("blob must start with b'\\x89RLE', as rle.compress writes it, but does not");
  }
  const bool is_known = fields.version >= 1 && fields.version <= kLastVersion;
  if (prefix.size() >= offsetof(Fields, header_checksum) && !is_known) {
    refuse("blob has format version ", fields.version, ", but this release of rle reads 1 to ",
           kLastVersion, fields.version > kLastVersion ? ": upgrade rle" : "");
  }
  if (prefix.size() < sizeof(Fields)) refuse_cut_header(blob_size);
  return fields;
}

std::vector<int64_t> read_shape(std::span<const char> prefix, int rank, int64_t blob_size) {
  std::vector<int64_t> shape;
  size_t next = sizeof(Fields);
  while (std::ssize(shape) < rank) {
    int64_t size = 0;
    for (int group = 0;; ++group) {
      if (next == prefix.size()) refuse_cut_header(blob_size);
      const auto byte = static_cast<uint8_t>(prefix[next++]);
      if (group == kMaxSizeBytes || (group > 0 && byte == 0)) {
        refuse("blob is damaged: a size in its shape is malformed");
      }
      size |= int64_t{byte & 0x7F} << 7 * group;
      if (byte < 0x80) break;
    }
    shape.push_back(size);
  }
  return shape;
}

bool method_suits_kind(const Header& header) {
  const Method method = header.body.method;
  switch (header.kind) {
    case Kind::kTensor:
      return method <= Method::kFlagged;
    case Kind::kRuns:
      return method == Method::kRuns && !header.body.has_bitmask();
    case Kind::kSparseRuns:
      return method == Method::kSparse;
    case Kind::kDelta:
      return method == Method::kRaw || method == Method::kSparse;
  }
  return false;
}

void check_fields(const Header& header) {
  const auto require = [](bool holds, const char* field) {
    if (!holds) refuse("blob is malformed: its header has an invalid ", field);
  };
  const Header::Body& body = header.body;
  const bool raw = body.method == Method::kRaw;
  require(method_suits_kind(header), "kind or method");
  require(header.kind == Kind::kDelta || header.base_checksum == 0, "base checksum");
  require(body.count >= (raw ? header.elements : 0), "count");
  // Only stored runs may have lengths of zero.
  require(body.count <= header.elements || header.kind == Kind::kRuns, "count");
  require(body.code_width == 0 ||
              (!raw && body.code_width <= 4 && std::has_single_bit<unsigned>(body.code_width)),
          "code width");
  require(body.long_count >= 0 && body.long_count <= (body.code_width > 0 ? body.count : 0),
          "number of long steps");
  require(body.long_count == 0 ? body.long_width == 0
                               : body.long_width > body.code_width && body.long_width <= 8 &&
                                     std::has_single_bit<unsigned>(body.long_width),
          "width of long steps");
  if (body.version == 1) return;
  require(body.count <= header.elements, "count");
  require(suits(body.predictor, header, body), "predictor");
  // No chunk is empty, so the cost of decoding a blob is bounded by its size.
  const Streams streams = streams_of(header, body);
  require(body.coded_bytes >= streams.chunk_count() && body.coded_bytes <= streams.raw_bytes(),
          "size of the chunks");
}

}  // namespace

int64_t Header::row() const {
  const auto found = std::find_if(shape.rbegin(), shape.rend(), [](int64_t n) { return n != 1; });
  return found != shape.rend() ? *found : 0;
}

bool suits(Predictor predictor, const Header& header, const Header::Body& body) {
  const bool has_codes = body.code_width > 0;
  switch (predictor) {
    case Predictor::kNone:
      return true;
    case Predictor::kBase:
      return header.kind == Kind::kDelta && has_codes && header.dtype != Dtype::kBool &&
             width_of(header.dtype) <= 8;
    case Predictor::kRows:
      return body.method == Method::kRuns && has_codes && header.row() > 0 &&
             header.row() < header.elements;
    case Predictor::kAlternate:
      return header.kind == Kind::kTensor && body.count >= 2 &&
             (body.method == Method::kRuns || body.method == Method::kSparse);
  }
  return false;
}

Streams streams_of(const Header& header, const Header::Body& body) {
  const Stream bitmask{nullptr, 8 * bitmask_words_of(header), 1};
  const Stream none{};
  const Stream values{nullptr, body.predictor == Predictor::kAlternate ? 2 : body.count,
                      width_of(header.dtype)};
  const Stream codes = body.code_width > 0 ? Stream{nullptr, body.count, body.code_width} : none;
  const Stream moves = body.predictor == Predictor::kRows ? Stream{nullptr, body.count, 1} : none;
  return {{values, body.has_bitmask() ? bitmask : codes,
           body.method == Method::kFlagged ? bitmask : moves},
          nullptr,
          nullptr,
          0};
}

Sections sections_of(const Header& header, const Header::Body& body) {
  Sections at{};
  at.values = header_size(header.shape);
  if (body.version == 1) {
    const int64_t words = bitmask_words_of(header);
    at.positions = section_end(at.values, body.count, width_of(header.dtype));
    at.longs = body.has_bitmask() ? section_end(at.positions, words, 8)
                                  : section_end(at.positions, body.count, body.code_width);
    at.flags = section_end(at.longs, body.long_count, body.long_width);
    at.sizes = at.chunks = section_end(at.flags, body.method == Method::kFlagged ? words : 0, 8);
  } else {
    const Streams streams = streams_of(header, body);
    const bool all_raw = body.coded_bytes == streams.raw_bytes();
    at.positions = at.longs = at.flags = at.sizes = at.values;
    at.chunks = section_end(at.sizes, all_raw ? 0 : streams.chunk_count(), 2);
  }
  at.checksum = section_end(at.chunks, body.coded_bytes, 1);
  at.end = section_end(at.checksum, header.has_checksum ? 1 : 0, 8);
  return at;
}

int code_of(Dtype dtype) {
  return static_cast<int>(std::ranges::find(kDtypes, dtype) - kDtypes.begin());
}

Bits128 flag_bit_of(Dtype dtype) {
  return {is_real_floating(dtype) ? uint64_t{1} << (8 * width_of(dtype) - 1) : 1, 0};
}

std::string write_header(const Header& header) {
  std::string bytes(sizeof(Fields), '\0');
  for (int64_t size : header.shape) {
    for (; size >= 0x80; size >>= 7) bytes.push_back(static_cast<char>(size | 0x80));
    bytes.push_back(static_cast<char>(size));
  }
  bytes.resize(header_size(header.shape));

  const Header::Body& body = header.body;
  const bool is_version1 = body.version == 1;
  Fields fields{
      kMagic,
      body.version,
      0,
      header.kind,
      static_cast<uint8_t>(code_of(header.dtype)),
      body.method,
      static_cast<uint8_t>(body.code_width),
      is_version1 ? static_cast<uint8_t>(body.long_width) : static_cast<uint8_t>(body.predictor),
      header.has_checksum,
      static_cast<uint16_t>(header.shape.size()),
      body.count,
      is_version1 ? body.long_count : body.coded_bytes,
      header.base_checksum};
  std::memcpy(bytes.data(), &fields, sizeof(Fields));
  fields.header_checksum = header_checksum(bytes, body.version);
  std::memcpy(bytes.data(), &fields, sizeof(Fields));
  return bytes;
}

int64_t header_bound(std::span<const char> prefix) {
  const int64_t rank = read_fields(prefix, std::ssize(prefix)).rank;
  return padded_header(kFieldBytes + rank * kMaxSizeBytes);
}

Header parse_header(std::span<const char> prefix, int64_t blob_size) {
  const Fields fields = read_fields(prefix, blob_size);
  Header header;
  header.shape = read_shape(prefix, fields.rank, blob_size);
  const int64_t size = header_size(header.shape);
  if (size > std::ssize(prefix)) refuse_cut_header(blob_size);
  if (header_checksum(prefix.first(size), fields.version) != fields.header_checksum) {
    refuse("blob is damaged: its header does not match the header's checksum");
  }
  if (fields.dtype >= kDtypes.size()) {
    refuse("blob has dtype code ", int{fields.dtype}, ", but this release of rle knows 0 to ",
           kDtypes.size() - 1);
  }
  if (fields.has_checksum > 1) refuse("blob is malformed: its header has an invalid checksum type");

  header.kind = fields.kind;
  header.dtype = kDtypes[fields.dtype];
  header.elements = checked_numel(header.shape, "the shape in blob");
  header.has_checksum = fields.has_checksum != 0;
  header.base_checksum = fields.base_checksum;
  header.body = {fields.method, fields.count, fields.code_width, fields.long_width,
                 fields.long_count};
  if (fields.version == 2) {
    header.body.version = 2;
    header.body.predictor = static_cast<Predictor>(std::exchange(header.body.long_width, 0));
    header.body.coded_bytes = std::exchange(header.body.long_count, 0);
  }
  check_fields(header);

  const int64_t declared = sections_of(header, header.body).end;
  if (declared != blob_size) {
    refuse("blob is ", declared > blob_size ? "cut short" : "too long", ": its header declares ",
           declared, " bytes, but it has ", blob_size);
  }
  return header;
}

}  // namespace rle::blob
