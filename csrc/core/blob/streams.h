// Note [Streams]
// A blob of version 2 holds the sections of version 1 as streams. A predictor may first make them
// easier to guess. Each stream is then cut into blocks, and each block into planes of its elements'
// first bytes, second bytes and so on. Such a plane is a chunk, and is stored by itself: raw, as
// one constant byte, or by rANS. So both writing and reading pass through scratch memory in the
// layout of version 1, where the kernels of that version do the rest.
#pragma once

#include <cstdint>

#include "core/blob/checksum.h"

namespace rle::blob {

inline constexpr int kBlockSize = 16384;

// Wider elements take more than one load, so a writer copies them before it codes them.
inline constexpr int kMaxBorrowedWidth = 4;

// Some elements of a stream, with a chunk for each of their bytes.
struct Block {
  uint8_t* data;
  int size;
  int width;
  int64_t first_chunk;
  int64_t raw_offset;  // Where the first chunk begins, if all chunks are raw.
  bool is_borrowed;
};

struct Stream {
  char* data = nullptr;
  int64_t count = 0;
  int width = 1;
  // The data is the caller's tensor, whose elements may change between the reads of their planes.
  bool is_borrowed = false;

  RLE_HOST_DEVICE int64_t blocks() const { return count / kBlockSize + (count % kBlockSize != 0); }
  RLE_HOST_DEVICE int64_t chunks() const { return blocks() * width; }
};

// The streams of one blob, and its two sections.
struct Streams {
  Stream of[3];     // The values, the places, and the flags or moves.
  uint16_t* sizes;  // The size of each chunk. Null if the blob omits them because all are raw.
  uint8_t* chunks;
  int64_t bytes;    // The total size of the chunks.
  PageSums sums{};  // Only the writer uses this.

  RLE_HOST_DEVICE int64_t chunk_count() const {
    return of[0].chunks() + of[1].chunks() + of[2].chunks();
  }

  // The total size of the streams, which saturates at kInt64Max.
  int64_t raw_bytes() const {
    int64_t total = 0;
    for (const Stream& stream : of) {
      const bool fits = stream.count <= kInt64Max / stream.width;
      total = saturating_add(total, fits ? stream.count * stream.width : kInt64Max);
    }
    return total;
  }

  RLE_HOST_DEVICE Block block_of(int64_t chunk) const {
    const Stream* stream = of;
    int64_t first_chunk = 0;
    int64_t raw_offset = 0;
    for (; chunk >= first_chunk + stream->chunks(); ++stream) {
      first_chunk += stream->chunks();
      raw_offset += stream->count * stream->width;
    }
    // Widths are powers of two.
    const int64_t earlier = (chunk - first_chunk) & -stream->width;
    const int64_t skipped = earlier * kBlockSize;
    const int64_t left = stream->count * stream->width - skipped;
    const auto taken = static_cast<int>(min_of<int64_t>(left, kBlockSize * stream->width));
    return {reinterpret_cast<uint8_t*>(stream->data) + skipped,
            taken / stream->width,
            stream->width,
            first_chunk + earlier,
            raw_offset + skipped,
            stream->is_borrowed};
  }
};

}  // namespace rle::blob
