// The kernels for NEON, which every aarch64 processor has. See Note [Instruction sets] in target.h.
#ifdef __aarch64__

#define RLE_SIMD_NAMESPACE neon

#include <arm_neon.h>

#include "cpu/simd/instruction_set_for.h"
#include "cpu/simd/portable.h"

RLE_SIMD_BEGIN

struct Neon : Portable {
  static constexpr const char* kName = "neon";
  // Two 8-byte elements to a vector gain nothing over copying them by position.
  template <class T>
  static constexpr int kCompressLanes = sizeof(T) <= 4 ? 8 : 1;

  // Counting bits takes a trip through the vector unit, which is slower than a load.
  RLE_SIMD int count_byte(uint64_t byte) { return kCountTable.counts[byte]; }

  RLE_SIMD int lowest_bit(uint64_t word) { return std::countr_zero(word); }

  template <Predicate kPredicate, class T>
  RLE_SIMD uint64_t test(const T* elements, const T* other, T constant) {
    if constexpr (sizeof(T) == 16 || kPredicate == Predicate::kAboveFnuz) {
      return Portable::test<kPredicate>(elements, other, constant);
    } else {
      // NEON has no movemask. Each result gets its own bit of a byte, and neighbours are added.
      const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
      uint8x16_t bytes[4];
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) {
        bytes[part] = compare<kPredicate, 16>(elements, other, constant, 16 * part) & weights;
      }
      const uint8x16_t sums =
          vpaddq_u8(vpaddq_u8(bytes[0], bytes[1]), vpaddq_u8(bytes[2], bytes[3]));
      const uint64_t word = vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
      return is_paired(kPredicate) ? ~word : word;
    }
  }

  RLE_SIMD uint16_t* list_bits(uint64_t word, int base, uint16_t* out) {
    const uint64_t through = count_through_bytes(word);
    // `first` advances by a saturating addition, since GCC turns a plain one into a broadcast each
    // time.
    uint16x8_t first = vdupq_n_u16(static_cast<uint16_t>(base));
#pragma GCC unroll 8
    for (int shift = 0; shift < 64; shift += 8, first = vqaddq_u16(first, vdupq_n_u16(8))) {
      vst1q_u16(out + (through << 8 >> shift & 0xFF),
                vld1q_u16(kBitTable<uint16_t, 8>.rows[word >> shift & 0xFF]) + first);
    }
    return out + (through >> 56);
  }

  template <class T>
  RLE_SIMD void compress(const T* elements, uint64_t word, T* out) {
    const uint64_t before = count_through_bytes(word) << 8;
#pragma GCC unroll 8
    for (int first = 0; first < 64; first += 8) {
      const uint8_t* order = kBitTable<uint8_t, 8, sizeof(T)>.rows[word >> first & 0xFF];
      const auto* from = reinterpret_cast<const uint8_t*>(elements + first);
      auto* to = reinterpret_cast<uint8_t*>(out + (before >> first & 0xFF));
      if constexpr (sizeof(T) == 1) {
        vst1_u8(to, vtbl1_u8(vld1_u8(from), vld1_u8(order)));
      } else if constexpr (sizeof(T) == 2) {
        vst1q_u8(to, vqtbl1q_u8(vld1q_u8(from), vld1q_u8(order)));
      } else {
        const uint8x16x2_t lanes = vld1q_u8_x2(from);
        vst1q_u8(to, vqtbl2q_u8(lanes, vld1q_u8(order)));
        vst1q_u8(to + 16, vqtbl2q_u8(lanes, vld1q_u8(order + 16)));
      }
    }
  }

  template <class T>
  RLE_SIMD int64_t compress_and_list(const T* elements, uint64_t word, T* out, int base,
                                     uint16_t* positions) {
    compress(elements, word, out);
    return list_bits(word, base, positions) - positions;
  }

  template <bool kBools>
  RLE_SIMD uint64_t sum_page(const char* page, int bytes) {
    const auto keyed = [&](int at) __attribute__((always_inline)) {
      uint8x16_t loaded = load(page + at);
      if constexpr (kBools) loaded = vminq_u8(loaded, vdupq_n_u8(1));
      return vreinterpretq_u32_u8(loaded ^ load(blob::kPageKeys.keys + at / 8));
    };
    uint64x2_t sums{};
    uint64x2_t products[2]{};
    int done = 0;
#pragma GCC unroll 4
    for (; done + 32 <= bytes; done += 32) {
      const uint32x4_t first = keyed(done);
      const uint32x4_t second = keyed(done + 16);
      const uint32x4_t low = vuzp1q_u32(first, second);
      const uint32x4_t high = vuzp2q_u32(first, second);
      sums += vreinterpretq_u64_u32(first) + vreinterpretq_u64_u32(second);
      products[0] = vmlal_u32(products[0], vget_low_u32(low), vget_low_u32(high));
      products[1] = vmlal_high_u32(products[1], low, high);
    }
    return vaddvq_u64(sums + products[0] + products[1]) +
           blob::sum_words<kBools>(page, done, bytes);
  }

  template <class Lanes, class T>
  RLE_SIMD Lanes ranked(const T* values, uint64_t bits) {
    const uint8_t* order = kRankTable<uint8_t, sizeof(Lanes) / sizeof(T), sizeof(T)>.rows[bits];
    if constexpr (sizeof(T) == 1) {
      return reinterpret_cast<Lanes>(vtbl1_u8(vld1_u8(values), vld1_u8(order)));
    } else {
      return reinterpret_cast<Lanes>(vqtbl1q_u8(load(values), load(order)));
    }
  }

 private:
  RLE_SIMD uint8x16_t load(const void* from) { return vld1q_u8(static_cast<const uint8_t*>(from)); }

  // Byte i of the result counts the set bits of bytes 0 to i.
  RLE_SIMD uint64_t count_through_bytes(uint64_t word) {
    return vget_lane_u64(vreinterpret_u64_u8(vcnt_u8(vcreate_u8(word))), 0) * 0x0101010101010101;
  }

  // kCount results in one vector: all ones where a pair is equal, or where another test passes.
  template <Predicate kPredicate, int kCount, class T>
  RLE_SIMD uint8x16_t compare(const T* elements, const T* other, T constant, int first) {
    if constexpr (kCount * sizeof(T) > 16) {
      return vuzp1q_u8(
          compare<kPredicate, kCount / 2>(elements, other, constant, first),
          compare<kPredicate, kCount / 2>(elements, other, constant, first + kCount / 2));
    } else {
      using Signed = std::make_signed_t<T>;
      using Lanes [[gnu::vector_size(16)]] = Signed;
      const auto lanes = reinterpret_cast<Lanes>(load(elements + first));
      if constexpr (kPredicate == Predicate::kAnyBit) {
        return reinterpret_cast<uint8x16_t>((lanes & static_cast<Signed>(constant)) != 0);
      } else if constexpr (kPredicate == Predicate::kAbove) {
        constexpr auto kMagnitude = static_cast<Signed>(static_cast<T>(~T{0}) >> 1);
        return reinterpret_cast<uint8x16_t>((lanes & kMagnitude) > static_cast<Signed>(constant));
      } else if constexpr (compares_bools(kPredicate)) {
        return vceqq_u8(vceqzq_u8(load(elements + first)), vceqzq_u8(load(other + first)));
      } else {
        return reinterpret_cast<uint8x16_t>(lanes == reinterpret_cast<Lanes>(load(other + first)));
      }
    }
  }
};

RLE_SIMD_END

namespace rle::cpu {

extern constexpr InstructionSet kNeon =
    neon::InstructionSetFor<neon::Neon>::table([] { return true; });

}  // namespace rle::cpu

#endif
