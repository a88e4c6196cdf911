// Implements BlobTileKernels with the primitives of one instruction set.
#pragma once

#include "cpu/blob/lanes.h"
#include "cpu/blob/mask_stats.h"
#include "cpu/blob/planes.h"
#include "cpu/blob/unpack.h"
#include "cpu/prefetch.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

template <class Simd>
class BlobTileKernelsFor final : public BlobTileKernels {
 public:
  uint64_t checksum(const char* data, int64_t bytes, int64_t first_page,
                    bool bools) const override {
    return blob::sum_pages(data, bytes, first_page, [=](const char* page, int size) {
      return bools ? Simd::template sum_page<true>(page, size)
                   : Simd::template sum_page<false>(page, size);
    });
  }

  blob::CellSum sum_units(const int16_t* units, int count, uint32_t index,
                          int64_t distance) const override {
    for (int line = 0; line < count; line += 32) prefetch_ahead(units + line, distance);
    prefetch_ahead(units + count - 1, distance);
    return blob::dot_with_keys([=](int at) { return units[at]; }, count, index);
  }

  void mark_all(const char* elements, int width, int size, bool ends_tensor, Bits128 flag_bit,
                uint64_t* const* bits) const override {
    with_width(width, [&]<class T>() {
      mark_all_tile<Simd>(reinterpret_cast<const T*>(elements), size, ends_tensor, flag_bit, bits);
    });
  }

  blob::TileSummary summarize(const uint64_t* bits, int bias) const override {
    return summarize_tile<Simd>(bits, bias);
  }

  int count_bits(const uint64_t* bits, int words) const override {
    return count_tile_bits<Simd>(bits, words);
  }

  void pack(const char* elements, int width, const uint64_t* bits, int count,
            char* values) const override {
    with_width(width, [&]<class T>() {
      pack_tile<Simd>(reinterpret_cast<const T*>(elements), bits, count,
                      reinterpret_cast<T*>(values));
    });
  }

  void unpack(const TileUnpacking& how, int width, int size, char* out) const override {
    using blob::Unmarked;
    with_width(width, [&]<class T>() {
      T* elements = reinterpret_cast<T*>(out);
      if (how.mask == nullptr)
        return unpack_tile<Simd, Unmarked::kFlag, false>(how, size, elements);
      switch (how.unmarked) {
        case Unmarked::kNextValue:
          return unpack_tile<Simd, Unmarked::kNextValue, true>(how, size, elements);
        case Unmarked::kZero:
          return unpack_tile<Simd, Unmarked::kZero, true>(how, size, elements);
        case Unmarked::kFlag:
          return unpack_tile<Simd, Unmarked::kFlag, true>(how, size, elements);
        case Unmarked::kUnchanged:
          return unpack_tile<Simd, Unmarked::kUnchanged, true>(how, size, elements);
      }
    });
  }

  bool has_third_value(const char* elements, int width, int size,
                       const void* two_values) const override {
    return with_width(width, [&]<class T>() {
      const T* two = static_cast<const T*>(two_values);
      return any_third(reinterpret_cast<const T*>(elements), size, two[0], two[1]);
    });
  }

  void take_plane(const uint8_t* elements, int width, int size, int plane,
                  uint8_t* bytes) const override {
    with_width(width, [&]<class T>() {
      split_off(reinterpret_cast<const T*>(elements), size, plane, bytes);
    });
  }

  void join_planes(const uint8_t* const* planes, int width, int size,
                   uint8_t* elements) const override {
    with_width(width, [&]<class T>() { interleave<sizeof(T)>(planes, size, elements); });
  }

  int encode_lanes(const uint8_t* symbols, int size, EncodingRoom& room) const override {
    return RansLanes<Simd>::encode(symbols, size, room);
  }

  void write_words(const uint32_t* last_first, int count, uint8_t* out) const override {
    RansLanes<Simd>::write_words(last_first, count, out);
  }

  bool decode_lanes(DecodingRoom& room, const uint8_t* words, int count, int size,
                    uint8_t* symbols) const override {
    return RansLanes<Simd>::decode(room, words, count, size, symbols);
  }
};

RLE_SIMD_END
