// The steps of blobs that work on one contiguous tile, compiled once for each instruction set.
#pragma once

#include "core/blob/checksum.h"
#include "core/blob/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::cpu {

inline constexpr int kBlobTileSize = kMaxTileSize;
inline constexpr int kBlobTileWords = kBlobTileSize / kWordBits;
static_assert(kBlobTileSize % blob::kPageBytes == 0, "a tile holds whole pages");

// One tile's share of an Unpacking.
struct TileUnpacking {
  blob::Unmarked unmarked;
  const uint64_t* mask;
  const uint64_t* flags;
  Bits128 flag_bit;
  const char* values;
  int64_t values_left;  // In the whole blob.
};

class BlobTileKernels {
 public:
  virtual const char* name() const = 0;

  virtual uint64_t checksum(const char* data, int64_t bytes, int64_t first_page,
                            bool bools) const = 0;

  // Writes the bits of every marking, up to the end of the last word. Unless the tile ends the
  // tensor, the element after it is read too.
  virtual void survey(const char* elements, int width, int size, bool ends_tensor, Bits128 flag_bit,
                      uint64_t* const* bits) const = 0;

  // Takes kBlobTileWords words.
  virtual blob::TileSummary summarize(const uint64_t* bits, int bias) const = 0;

  virtual int count_bits(const uint64_t* bits, int words) const = 0;

  // Sets the bits of the codes that are all ones, and clears the rest of the last word.
  virtual void mark_escapes(const char* codes, int width, int size, uint64_t* bits) const = 0;

  // Copies exactly the `count` marked elements.
  virtual void pack(const char* elements, int width, const uint64_t* bits, int count,
                    char* values) const = 0;

  virtual void unpack(const TileUnpacking& how, int width, int size, char* out) const = 0;

 protected:
  ~BlobTileKernels() = default;
};

const BlobTileKernels& portable_blob_kernels();
const BlobTileKernels& avx2_blob_kernels();
const BlobTileKernels& avx512_blob_kernels();

// Those of the instruction set in use.
const BlobTileKernels& blob_tile_kernels();

struct BlobTile {
  int64_t index;
  int64_t begin;
  int size;

  int words() const { return static_cast<int>(ceil_div(size, kWordBits)); }
  int64_t first_word() const { return index * kBlobTileWords; }
  int64_t first_page(int width) const { return begin * width / blob::kPageBytes; }
};

// `size` things of `width` bytes, or `per_byte` to a byte, cut into tiles and shared among threads.
class BlobTiles {
 public:
  BlobTiles(const Context& context, int64_t size, int width, int per_byte = 1)
      : context_(context),
        size_(size),
        count_(ceil_div(size, kBlobTileSize)),
        parts_(static_cast<int>(
            clamped<int64_t>(count_, 1, parts_for(context, size / per_byte, width)))) {}

  int64_t count() const { return count_; }
  int parts() const { return parts_; }

  // `start_part(part)` gives each thread its worker, which is called with each of its tiles.
  template <class StartPart>
  void for_each_with(const StartPart& start_part) const {
    for_each_share(context_, count_, parts_, [&](int part, int64_t first, int64_t end) {
      auto worker = start_part(part);
      for (int64_t index = first; index < end; ++index) {
        const int64_t begin = index * kBlobTileSize;
        worker(BlobTile{index, begin,
                        static_cast<int>(lesser<int64_t>(size_ - begin, kBlobTileSize))});
      }
    });
  }

  template <class Worker>
  void for_each(const Worker& worker) const {
    for_each_with([&](int /*part*/) { return worker; });
  }

 private:
  const Context& context_;
  int64_t size_;
  int64_t count_;
  int parts_;
};

inline ItemView view_of(const Operand& operand) { return {operand.data, &operand.layout, 0}; }

}  // namespace rle::cpu
