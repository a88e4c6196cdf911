// Surveys and packs all tiles, on torch's threads.
#include <algorithm>
#include <cstring>
#include <span>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

using blob::kAnyBit;
using blob::kBeyondFlag;
using blob::kMarkings;
using blob::kRunEnd;

// A tile's marks under each marking, and those of all tiles before it.
struct SurveyedTile {
  blob::TileSummary own[kMarkings];
  blob::Summary before[kMarkings];
  blob::Marking kept;

  // In most tensors no element holds just the flag bit.
  bool has_flags() const { return own[kBeyondFlag].count < own[kAnyBit].count; }
};

// See Note [Kept marks] in core/blob/kernels.h.
struct KeptMarks {
  // With more values than this, packing reads most of a tile's cache lines anyway.
  static constexpr int kMostListed = 704;

  uint64_t bits[kBlobTileWords];
  uint16_t beyond_flag[kMostListed + kPositionSlack];  // Positions, if the tile has flags.
};

// Selectors go by dtype, and these tests need only the width.
Dtype dtype_like(const blob::Elements& elements) {
  constexpr Dtype kByWidth[] = {Dtype::kUInt8, Dtype::kUInt16, Dtype::kUInt32, Dtype::kUInt64,
                                Dtype::kComplex128};
  return elements.operand.bools ? Dtype::kBool : kByWidth[__builtin_ctz(elements.width)];
}

// Reads and tests tiles for one thread.
class Tester {
 public:
  Tester(const blob::Elements& elements, Bits128 flag_bit, StagedReader reader)
      : elements_(elements), flag_bit_(flag_bit), reader_(reader) {}

  const char* read(const BlobTile& tile) {
    const int size = tile.size + (ends_tensor(tile) ? 0 : 1);
    return reader_.read(view_of(elements_.operand), tile.begin, size);
  }

  // Fills in the bits of every marking.
  void test(const BlobTile& tile) {
    if (elements_.operand.bools) return test_bools(tile);
    uint64_t* const outs[] = {bits_[kAnyBit], bits_[kBeyondFlag], bits_[kRunEnd]};
    kernels_.survey(read(tile), elements_.width, tile.size, ends_tensor(tile), flag_bit_, outs);
  }

  // Fills in one marking's bits, with the elements that have any of `wanted`.
  const uint64_t* test_for(Bits128 wanted, const char* data, int size, blob::Marking marking) {
    tile_kernels().mask(Selector::any_bit(dtype_like(elements_)), wanted, data, nullptr, size,
                        bits_[marking]);
    return bits_[marking];
  }

  uint64_t* bits(int marking) { return bits_[marking]; }

 private:
  bool ends_tensor(const BlobTile& tile) const { return tile.begin + tile.size == elements_.size; }

  // True is the flag bit and no more, so all markings follow from one.
  void test_bools(const BlobTile& tile) {
    const char* data = read(tile);
    const uint64_t* any = test_for({UINT8_MAX, 0}, data, tile.size, kAnyBit);
    uint64_t* ends = bits_[kRunEnd];
    const int last = tile.words() - 1;
    std::fill_n(bits_[kBeyondFlag], last + 1, 0);
    for (int word = 0; word < last; ++word) {
      ends[word] = any[word] ^ (any[word] >> 1 | any[word + 1] << (kWordBits - 1));
    }
    const uint64_t last_bit = uint64_t{1} << (tile.size - 1) % kWordBits;
    const bool last_ends =
        ends_tensor(tile) || passes<Predicate::kEndsBoolRun>(data[tile.size - 1], data[tile.size]);
    ends[last] = ((any[last] ^ any[last] >> 1) & ~last_bit) | (last_ends ? last_bit : 0);
  }

  const BlobTileKernels& kernels_ = blob_tile_kernels();
  const blob::Elements& elements_;
  Bits128 flag_bit_;
  StagedReader reader_;
  alignas(64) uint64_t bits_[kMarkings][kBlobTileWords];
};

blob::TileSummary summarize(uint64_t* bits, const BlobTile& tile, int marking) {
  std::fill(bits + tile.words(), bits + kBlobTileWords, 0);
  return blob_tile_kernels().summarize(bits, span_bias(blob::coding_of(marking)));
}

void survey_alone(Tester& tester, const BlobTile& tile, int width, SurveyedTile& found,
                  KeptMarks& kept) {
  tester.test(tile);
  const uint64_t* any = tester.bits(kAnyBit);
  uint64_t* beyond = tester.bits(kBeyondFlag);
  blob::TileSummary* own = found.own;
  own[kAnyBit] = summarize(tester.bits(kAnyBit), tile, kAnyBit);
  own[kBeyondFlag] = std::equal(any, any + tile.words(), beyond)
                         ? own[kAnyBit]
                         : summarize(beyond, tile, kBeyondFlag);
  own[kRunEnd] = summarize(tester.bits(kRunEnd), tile, kRunEnd);

  const int listed = own[kBeyondFlag].count;
  found.kept =
      blob::kept_marking({own[kAnyBit].count, listed, own[kRunEnd].count}, tile.size, width);
  if (own[found.kept].count == 0) return;
  std::copy_n(tester.bits(found.kept), tile.words(), kept.bits);
  if (found.kept == kAnyBit && found.has_flags() && listed > 0 &&
      listed <= KeptMarks::kMostListed) {
    tile_kernels().compact(beyond, tile.size, listed, kept.beyond_flag);
  }
}

blob::Summary scan_surveyed(std::span<SurveyedTile> tiles, int marking) {
  const blob::JoinSummaries join{span_bias(blob::coding_of(marking))};
  blob::Summary running{};
  int64_t begin = 0;
  for (SurveyedTile& tile : tiles) {
    tile.before[marking] = running;
    running = join(running, blob::Summary::of(tile.own[marking], begin));
    begin += kBlobTileSize;
  }
  return running;
}

// All but the first, whose step comes from another tile.
template <class Code>
void write_inner_codes(const uint16_t* __restrict positions, int count, int bias,
                       Code* __restrict codes) {
  constexpr auto kMost = static_cast<int16_t>(sizeof(Code) == 1 ? UINT8_MAX : INT16_MAX);
  for (int index = 1; index < count; ++index) {
    const auto step = static_cast<int16_t>(positions[index] - positions[index - 1] - bias);
    codes[index] = static_cast<Code>(lesser(step, kMost));
  }
}

// One thread's share of packing.
class Packer {
 public:
  Packer(const blob::Elements& elements, const blob::Survey& survey, blob::Marking marking,
         const blob::Packing& out, StagedReader reader)
      : survey_(survey),
        marking_(marking),
        out_(out),
        width_(elements.width),
        bools_(elements.operand.bools),
        tester_(elements, survey.flag_bit, reader) {}

  void operator()(const BlobTile& tile) {
    const auto& found = static_cast<const SurveyedTile*>(survey_.tiles)[tile.index];
    const auto [bits, any] = recall(tile, found);
    if (out_.mask != nullptr) {
      std::memcpy(out_.mask + tile.first_word() * 8, bits, tile.words() * sizeof(uint64_t));
    }
    if (out_.flags != nullptr) {
      uint64_t* flags = reinterpret_cast<uint64_t*>(out_.flags) + tile.first_word();
      for (int word = 0, end = tile.words(); word < end; ++word)
        flags[word] = any[word] ^ bits[word];
    }

    const int count = found.own[marking_].count;
    if (count == 0) return;
    char* values = out_.values + found.before[marking_].count * width_;
    if (out_.mask != nullptr) {
      blob_tile_kernels().pack(tester_.read(tile), width_, bits, count, values);
    } else {
      kernels_.compact(bits, tile.size, count, positions_);
      kernels_.scatter(tester_.read(tile), width_, tile.size, bits, positions_, count, values);
      write_steps(tile, found.own[marking_], found.before[marking_]);
    }
    if (bools_) normalize_bools(values, count);
  }

 private:
  struct Bits {
    const uint64_t* marks;
    const uint64_t* any;  // Only for flags.
  };

  Bits recall(const BlobTile& tile, const SurveyedTile& found) {
    static constexpr uint64_t kNone[kBlobTileWords] = {};
    const KeptMarks& kept = static_cast<const KeptMarks*>(survey_.bits)[tile.index];
    const blob::Marking needed = marking_ == kRunEnd ? kRunEnd : kAnyBit;
    if (found.own[needed].count == 0) return {kNone, kNone};
    if (found.kept == needed) {
      if (marking_ != kBeyondFlag || !found.has_flags()) return {kept.bits, kept.bits};
      if (const int listed = found.own[kBeyondFlag].count; listed <= KeptMarks::kMostListed) {
        uint64_t* bits = tester_.bits(kBeyondFlag);
        std::fill_n(bits, kBlobTileWords, 0);
        for (const uint16_t position : std::span(kept.beyond_flag, listed)) {
          bits[position / kWordBits] |= uint64_t{1} << position % kWordBits;
        }
        return {bits, kept.bits};
      }
      const Bits128 beyond{~survey_.flag_bit.low, ~survey_.flag_bit.high};
      return {tester_.test_for(beyond, tester_.read(tile), tile.size, kBeyondFlag), kept.bits};
    }
    tester_.test(tile);
    return {tester_.bits(marking_), tester_.bits(kAnyBit)};
  }

  // From positions_. See Note [Narrow steps] in core/blob/steps.h.
  void write_steps(const BlobTile& tile, const blob::TileSummary& own,
                   const blob::Summary& before) const {
    const int bias = span_bias(blob::coding_of(marking_));
    const blob::Numbers codes = out_.steps.codes.slice(before.count, own.count);
    const uint64_t escape = blob::escape_of(codes.width);
    int64_t next_long = before.all_longs(bias).at(codes.width);

    const uint64_t first = tile.begin + own.first - (before.count > 0 ? before.last : -1) - bias;
    codes.store(0, lesser(first, escape));
    if (first >= escape) out_.steps.longs.store(next_long++, first);
    with_width(codes.width, [&]<class Code>() {
      if constexpr (sizeof(Code) <= 4) {
        write_inner_codes(positions_, own.count, bias, reinterpret_cast<Code*>(codes.data));
      }
    });
    if (codes.width > 1) return;
    const char* code = codes.data;
    for (int left = own.long_steps; left > 0; --left) {
      code = static_cast<const char*>(
          std::memchr(code + 1, UINT8_MAX, codes.data + own.count - (code + 1)));
      const uint16_t* position = positions_ + (code - codes.data);
      out_.steps.longs.store(next_long++, position[0] - position[-1] - bias);
    }
  }

  const TileKernels& kernels_ = tile_kernels();
  const blob::Survey& survey_;
  blob::Marking marking_;
  const blob::Packing& out_;
  int width_;
  bool bools_;
  Tester tester_;
  uint16_t positions_[kBlobTileSize + kPositionSlack];
};

}  // namespace

blob::Survey CpuBlobKernels::survey(Context& context, const blob::Elements& elements,
                                    const Operand* base, Bits128 flag_bit) const {
  const int width = elements.width;
  const BlobTiles tiles(context, elements.size, width);
  const StagingBuffers for_new(context, &elements.operand, width, kBlobTileSize + 1, tiles.parts());
  const StagingBuffers for_base(context, base, width, kBlobTileSize, tiles.parts());
  auto* kept = scratch<KeptMarks>(context, tiles.count());
  auto* surveyed = scratch<SurveyedTile>(context, tiles.count());
  std::vector<uint64_t> base_sums(base != nullptr ? tiles.count() : 0);

  tiles.for_each_with([&](int part) {
    return [&, tester = Tester(elements, flag_bit, StagedReader(for_new, part)),
            base_reader = StagedReader(for_base, part)](const BlobTile& tile) mutable {
      SurveyedTile& found = surveyed[tile.index];
      if (base == nullptr) return survey_alone(tester, tile, width, found, kept[tile.index]);
      const char* old = base_reader.read(view_of(*base), tile.begin, tile.size);
      uint64_t* bits = kept[tile.index].bits;
      tile_kernels().mask(Selector::changed(dtype_like(elements)), {}, tester.read(tile), old,
                          tile.size, bits);
      base_sums[tile.index] = blob_tile_kernels().checksum(old, int64_t{tile.size} * width,
                                                           tile.first_page(width), base->bools);
      found.own[kAnyBit] = summarize(bits, tile, kAnyBit);
      found.kept = kAnyBit;
    };
  });

  blob::Survey survey{.markings = base != nullptr ? 1 : kMarkings,
                      .flag_bit = flag_bit,
                      .bits = kept,
                      .tiles = surveyed};
  for (int marking = 0; marking < survey.markings; ++marking) {
    survey.summaries[marking] = scan_surveyed(std::span(surveyed, tiles.count()), marking);
  }
  for (const uint64_t sum : base_sums) survey.base_checksum += sum;
  return survey;
}

void CpuBlobKernels::pack(Context& context, const blob::Elements& elements,
                          const blob::Survey& survey, blob::Marking marking,
                          const blob::Packing& out) const {
  const BlobTiles tiles(context, elements.size, elements.width);
  const StagingBuffers buffers(context, &elements.operand, elements.width, kBlobTileSize + 1,
                               tiles.parts());
  tiles.for_each_with([&](int part) {
    return Packer(elements, survey, marking, out, StagedReader(buffers, part));
  });
}

}  // namespace rle::cpu
