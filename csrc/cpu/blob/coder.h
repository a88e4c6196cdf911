// One chunk that is not raw. See Note [rANS] in core/blob/rans.h.
#pragma once

#include "cpu/blob/tiles.h"

namespace rle::cpu {

// Tests `size` symbols that lie `stride` bytes apart.
bool looks_like_noise(const uint8_t* symbols, int64_t stride, int size);

class ChunkEncoder {
 public:
  ChunkEncoder(const uint8_t* symbols, int size, EncodingRoom& room);

  int size() const;
  void write(uint8_t* chunk) const;

 private:
  void share_slots(const uint32_t* counts);

  EncodingRoom& room_;
  int lanes_;
  int words_ = 0;
  int symbols_ = 1;  // The number of distinct symbols.
  uint8_t first_symbol_;
  uint8_t table_[blob::rans::kMapBytes + blob::rans::kSymbols]{};  // The map and the weights.
};

// Returns false unless the chunk is valid for `size` symbols.
bool decode_chunk(const uint8_t* chunk, int bytes, uint8_t* symbols, int size, DecodingRoom& room);

}  // namespace rle::cpu
