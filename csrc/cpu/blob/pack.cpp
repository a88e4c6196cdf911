// Surveys and packs all tiles, on torch's threads.
#include <algorithm>
#include <cstring>

#include "cpu/blob/kernels.h"
#include "cpu/blob/tiles.h"
#include "cpu/staging.h"

namespace rle::cpu {
namespace {

using blob::kMarkings;

// A tile's marks under one marking, and where they go.
struct SurveyedTile {
  blob::TileSummary summary;
  int64_t offset;    // Of its first value.
  int64_t previous;  // The last mark before it, or -1.
};

blob::Summary scan_surveyed(SurveyedTile* tiles, int64_t count, int bias) {
  blob::Summary running{};
  for (int64_t index = 0; index < count; ++index) {
    tiles[index].offset = running.count;
    tiles[index].previous = running.count > 0 ? running.last : -1;
    running = blob::JoinSummaries{bias}(
        running, blob::Summary::of(tiles[index].summary, index * kBlobTileSize));
  }
  return running;
}

// One thread's share of packing.
class Packer {
 public:
  Packer(const blob::Elements& elements, const blob::Survey& survey, blob::Marking marking,
         const blob::Packing& out, Reader reader)
      : elements_(elements), survey_(survey), marking_(marking), out_(out), reader_(reader) {}

  void operator()(const BlobTile& tile) {
    const uint64_t* bits = bits_of(marking_, tile);
    if (out_.mask != nullptr) {
      std::memcpy(out_.mask + tile.first_word() * 8, bits, tile.words() * sizeof(uint64_t));
    }
    if (out_.flags != nullptr) {
      const uint64_t* any = bits_of(blob::kAnyBit, tile);
      uint64_t* flags = reinterpret_cast<uint64_t*>(out_.flags) + tile.first_word();
      for (int word = 0, end = tile.words(); word < end; ++word)
        flags[word] = any[word] ^ bits[word];
    }

    const auto& marks = static_cast<const SurveyedTile*>(survey_.tiles[marking_])[tile.index];
    const int count = marks.summary.count;
    if (count == 0) return;
    const blob::Numbers& steps = out_.steps;
    if (steps.data != nullptr) {
      kernels_.compact(bits, tile.size, count, positions_);
      kernels_.write_steps(positions_, count, marks.previous - tile.begin,
                           span_bias(blob::coding_of(marking_)), steps.width == 8,
                           steps.data + marks.offset * steps.width);
    }
    if (out_.values == nullptr) return;
    const int width = elements_.width;
    const char* from = reader_.read(view_of(elements_.operand), tile.begin, tile.size);
    char* values = out_.values + marks.offset * width;
    if (steps.data != nullptr) {
      kernels_.scatter(from, width, tile.size, bits, positions_, count, values);
    } else {
      blob_kernels_.pack(from, width, bits, count, values);
    }
  }

 private:
  const uint64_t* bits_of(blob::Marking marking, const BlobTile& tile) const {
    return static_cast<const uint64_t*>(survey_.bits[marking]) + tile.first_word();
  }

  const TileKernels& kernels_ = tile_kernels();
  const BlobTileKernels& blob_kernels_ = blob_tile_kernels();
  const blob::Elements& elements_;
  const blob::Survey& survey_;
  blob::Marking marking_;
  const blob::Packing& out_;
  Reader reader_;
  uint16_t positions_[kBlobTileSize + kPositionSlack];
};

// Selectors go by dtype, and comparing needs only the width.
Selector changes_of_width(int width) {
  constexpr Dtype kByWidth[] = {Dtype::kUInt8, Dtype::kUInt16, Dtype::kUInt32, Dtype::kUInt64,
                                Dtype::kComplex128};
  return Selector::changed(kByWidth[__builtin_ctz(width)]);
}

}  // namespace

blob::Survey CpuBlobKernels::survey(Context& context, const blob::Elements& elements,
                                    const Operand* base, Bits128 flag_bit) const {
  const int width = elements.width;
  const int markings = base != nullptr ? 1 : kMarkings;
  const BlobTileKernels& kernels = blob_tile_kernels();
  const BlobTiles tiles(context, elements.size, width);
  const StagingBuffers for_new(context, &elements.operand, width, kBlobTileSize + 1, tiles.parts());
  const StagingBuffers for_base(context, base, width, kBlobTileSize, tiles.parts());
  const int64_t words = tiles.count() * kBlobTileWords;
  auto* all_bits = scratch<uint64_t>(context, markings * words);
  auto* surveyed = scratch<SurveyedTile>(context, markings * tiles.count());
  std::vector<uint64_t> base_sums(base != nullptr ? tiles.count() : 0);

  tiles.for_each_with([&](int part) {
    return [&, reader = Reader(for_new, part),
            base_reader = Reader(for_base, part)](const BlobTile& tile) mutable {
      uint64_t* bits[kMarkings]{};
      for (int marking = 0; marking < markings; ++marking) {
        bits[marking] = all_bits + marking * words + tile.first_word();
      }
      const bool is_last = tile.index + 1 == tiles.count();
      const char* data =
          reader.read(view_of(elements.operand), tile.begin, tile.size + (is_last ? 0 : 1));
      if (base == nullptr) {
        kernels.survey(data, width, tile.size, is_last, flag_bit, bits);
      } else {
        const char* old = base_reader.read(view_of(*base), tile.begin, tile.size);
        tile_kernels().mask(changes_of_width(width), {}, data, old, tile.size, bits[0]);
        base_sums[tile.index] =
            kernels.checksum(old, int64_t{tile.size} * width, tile.first_page(width));
      }
      for (int marking = 0; marking < markings; ++marking) {
        std::fill(bits[marking] + tile.words(), bits[marking] + kBlobTileWords, 0);
        // In most tensors no element holds just the flag bit.
        const bool repeats = marking == blob::kBeyondFlag &&
                             std::equal(bits[0], bits[0] + kBlobTileWords, bits[marking]);
        surveyed[marking * tiles.count() + tile.index].summary =
            repeats ? surveyed[tile.index].summary
                    : kernels.summarize(bits[marking], span_bias(blob::coding_of(marking)));
      }
    };
  });

  blob::Survey survey;
  for (int marking = 0; marking < markings; ++marking) {
    SurveyedTile* own = surveyed + marking * tiles.count();
    survey.summaries[marking] =
        scan_surveyed(own, tiles.count(), span_bias(blob::coding_of(marking)));
    survey.bits[marking] = all_bits + marking * words;
    survey.tiles[marking] = own;
  }
  for (const uint64_t sum : base_sums) survey.base_checksum += sum;
  return survey;
}

void CpuBlobKernels::pack(Context& context, const blob::Elements& elements,
                          const blob::Survey& survey, blob::Marking marking,
                          const blob::Packing& out) const {
  const BlobTiles tiles(context, elements.size, elements.width);
  const StagingBuffers buffers(context, &elements.operand, elements.width, kBlobTileSize,
                               tiles.parts());
  tiles.for_each_with(
      [&](int part) { return Packer(elements, survey, marking, out, Reader(buffers, part)); });
}

}  // namespace rle::cpu
