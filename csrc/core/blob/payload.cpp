#include "core/blob/payload.h"

namespace rle::blob {
namespace {

Payload payload_at(const Header& header, const Header::Body& body, char* values, char* places,
                   char* longs, char* flags) {
  const Coding coding = body.method == Method::kRuns ? Coding::kRuns : Coding::kSparse;
  Entries entries{coding, body.count, {values, 1, header.dtype}, {}, {}, {}};
  if (body.code_width > 0) {
    entries.steps = {places, 1, unsigned_of(body.code_width)};
    entries.longs = {{longs, 1, unsigned_of(body.long_width)}, body.long_count};
  }
  return {body.method,
          header.kind == Kind::kDelta,
          header.elements,
          entries,
          body.has_bitmask() ? places : nullptr,
          body.method == Method::kFlagged ? flags : nullptr,
          flag_bit_of(header.dtype)};
}

}  // namespace

Payload payload_of(const Header& header, const Sections& at, char* blob) {
  return payload_at(header, header.body, blob + at.values, blob + at.positions, blob + at.longs,
                    blob + at.flags);
}

Staged stage(Context& context, const Header& header, const Header::Body& body, char* values) {
  // Allocates whole words, since sections are padded to whole words.
  const auto allocate = [&](int64_t count, int width) {
    return static_cast<char*>(context.allocate(count * width / 8 * 8 + 8));
  };
  Streams streams = streams_of(header, body);
  auto& [value_stream, places, extras] = streams.of;
  value_stream.data = values != nullptr ? values : allocate(body.count, value_stream.width);
  value_stream.is_borrowed = values != nullptr;
  places.data = allocate(places.count, places.width);
  extras.data = allocate(extras.count, extras.width);

  Payload payload =
      payload_at(header, body, value_stream.data, places.data, places.data, extras.data);
  payload.predictor = body.predictor;
  payload.moves = reinterpret_cast<uint8_t*>(extras.data);
  payload.row = header.row();
  return {payload, streams};
}

void link(Streams& streams, const Header& header, const Sections& at, char* blob) {
  streams.sizes = at.chunks > at.sizes ? reinterpret_cast<uint16_t*>(blob + at.sizes) : nullptr;
  streams.chunks = reinterpret_cast<uint8_t*>(blob + at.chunks);
  streams.bytes = header.body.coded_bytes;
}

}  // namespace rle::blob
