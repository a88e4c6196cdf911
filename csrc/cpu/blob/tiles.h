// The steps of blobs that work on one contiguous tile, compiled once for each instruction set.
#pragma once

#include "core/blob/checksum.h"
#include "core/blob/kernels.h"
#include "core/blob/rans.h"
#include "cpu/simd/tile_kernels.h"

namespace rle::blob {

// What an element that a bitmask does not mark becomes.
enum class Unmarked : uint8_t {
  kNextValue,  // The marks end runs.
  kZero,
  kFlag,  // The flag bit, if its bit in the flags is set.
  kUnchanged,
};

}  // namespace rle::blob

namespace rle::cpu {

inline constexpr int kBlobTileSize = kMaxTileSize;
inline constexpr int kBlobTileWords = kBlobTileSize / kWordBits;
static_assert(kBlobTileSize % blob::kPageBytes == 0, "a tile holds whole pages");

// One tile's share of a blob with a bitmask or flags.
struct TileUnpacking {
  blob::Unmarked unmarked;
  const uint64_t* mask;
  const uint64_t* flags;
  Bits128 flag_bit;
  const char* values;
  int64_t values_left;  // In the whole blob.
};

// What a thread needs to code a chunk. See Note [rANS] in core/blob/rans.h. Each 16-bit word takes
// 32 bits here, and there is room for one word per symbol and for one vector more.
struct alignas(64) LaneRoom {
  uint32_t states[blob::rans::kMaxLanes];
  uint32_t words[blob::kBlockSize + blob::rans::kMaxLanes];
};

struct EncodingRoom : LaneRoom {
  // The count is in the upper half, and the start in the lower.
  uint32_t ranges[blob::rans::kSymbols];
  uint32_t reciprocals[blob::rans::kSymbols];
};

struct DecodingRoom : LaneRoom {
  // From the lowest bit: the symbol, the slot's place in its range, and the range's count less one.
  uint32_t slots[blob::rans::kSlots];
};

class BlobTileKernels {
 public:
  virtual uint64_t checksum(const char* data, int64_t bytes, int64_t first_page,
                            bool bools) const = 0;

  // The units must lie in one block. See Note [Cell sums] in core/blob/cells.h. It prefetches
  // `distance` bytes ahead.
  virtual blob::CellSum sum_units(const int16_t* units, int count, uint32_t index,
                                  int64_t distance) const = 0;

  // Writes the bits of every marking, up to the end of the last word. Unless the tile ends the
  // tensor, the element after it is read too.
  virtual void mark_all(const char* elements, int width, int size, bool ends_tensor,
                        Bits128 flag_bit, uint64_t* const* bits) const = 0;

  // Takes kBlobTileWords words.
  virtual blob::TileSummary summarize(const uint64_t* bits, int bias) const = 0;

  virtual int count_bits(const uint64_t* bits, int words) const = 0;

  // Copies exactly the `count` marked elements.
  virtual void pack(const char* elements, int width, const uint64_t* bits, int count,
                    char* values) const = 0;

  virtual void unpack(const TileUnpacking& how, int width, int size, char* out) const = 0;

  virtual bool has_third_value(const char* elements, int width, int size,
                               const void* two_values) const = 0;

  virtual void take_plane(const uint8_t* elements, int width, int size, int plane,
                          uint8_t* bytes) const = 0;
  virtual void join_planes(const uint8_t* const* planes, int width, int size,
                           uint8_t* elements) const = 0;

  // Leaves the states and the words, last first, in the room. Returns how many words there are.
  virtual int encode_lanes(const uint8_t* symbols, int size, EncodingRoom& room) const = 0;
  virtual void write_words(const uint32_t* last_first, int count, uint8_t* out) const = 0;

  // Returns whether decoding used all the words, and left every state at the value with which an
  // encoder starts.
  virtual bool decode_lanes(DecodingRoom& room, const uint8_t* words, int count, int size,
                            uint8_t* symbols) const = 0;

 protected:
  ~BlobTileKernels() = default;
};

inline const BlobTileKernels& blob_tile_kernels() { return instruction_set().blobs; }

}  // namespace rle::cpu
