#include "cpu/blob/coder.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace rle::cpu {
namespace {

namespace rans = blob::rans;

struct Histogram {
  // Neighbouring symbols count into separate tables, or equal ones would wait for each other's
  // increments.
  static constexpr int kWays = 4;
  uint32_t counts[kWays][rans::kSymbols]{};

  // Leaves the sums in counts[0].
  Histogram(const uint8_t* symbols, int64_t stride, int size) {
    int index = 0;
    for (; index + kWays <= size; index += kWays) {
      uint8_t loaded[kWays];
      for (int way = 0; way < kWays; ++way) loaded[way] = symbols[(index + way) * stride];
      for (int way = 0; way < kWays; ++way) ++counts[way][loaded[way]];
    }
    for (; index < size; ++index) ++counts[0][symbols[index * stride]];
    for (int symbol = 0; symbol < rans::kSymbols; ++symbol)
      counts[0][symbol] += counts[1][symbol] + counts[2][symbol] + counts[3][symbol];
  }
};

// Calls visit(symbol, range) for each symbol of a chunk's table, whose tally is `all`.
template <class Visit>
void for_each_range(const uint8_t* table, const rans::Tally& all, const Visit& visit) {
  rans::Tally before{};
  uint32_t start = 0;
  for (int byte = 0; byte < rans::kMapBytes; ++byte) {
    for (uint32_t bits = table[byte]; bits != 0; bits &= bits - 1) {
      before = before + rans::Tally{1, rans::weight_of(table[rans::kMapBytes + before.symbols])};
      const uint32_t end = all.slots_of(before);
      visit(8 * byte + std::countr_zero(bits), rans::Range{start, end - start});
      start = end;
    }
  }
}

}  // namespace

bool looks_like_noise(const uint8_t* symbols, int64_t stride, int size) {
  const Histogram sample(symbols, stride * rans::kSampleStep,
                         static_cast<int>(ceil_div(size, rans::kSampleStep)));
  uint32_t pairs = 0;
  for (const uint32_t count : sample.counts[0]) pairs += count * (count - 1);
  return rans::is_noise(pairs, size);
}

ChunkEncoder::ChunkEncoder(const uint8_t* symbols, int size, EncodingRoom& room)
    : room_(room), lanes_(rans::lanes_for(size)), first_symbol_(symbols[0]) {
  if (std::memcmp(symbols, symbols + 1, size - 1) == 0) return;
  share_slots(Histogram(symbols, 1, size).counts[0]);
  words_ = blob_tile_kernels().encode_lanes(symbols, size, room);
}

void ChunkEncoder::share_slots(const uint32_t* counts) {
  rans::Tally all{};
  for (int symbol = 0; symbol < rans::kSymbols; ++symbol) {
    if (counts[symbol] == 0) continue;
    const uint32_t code = rans::weight_code(counts[symbol]);
    table_[symbol / 8] |= 1 << symbol % 8;
    table_[rans::kMapBytes + all.symbols] = static_cast<uint8_t>(code);
    all = all + rans::Tally{1, rans::weight_of(code)};
  }
  symbols_ = static_cast<int>(all.symbols);
  for_each_range(table_, all, [this](int symbol, const rans::Range& range) {
    room_.ranges[symbol] = range.count << 16 | range.start;
    room_.reciprocals[symbol] = UINT32_MAX / range.count;
  });
}

int ChunkEncoder::size() const {
  return symbols_ == 1 ? 1 : rans::head_bytes(symbols_, lanes_) + 2 * words_;
}

void ChunkEncoder::write(uint8_t* chunk) const {
  *chunk = first_symbol_;
  if (symbols_ == 1) return;
  chunk = std::copy_n(table_, rans::kMapBytes + symbols_, chunk);
  chunk = std::copy_n(reinterpret_cast<const uint8_t*>(room_.states), 4 * lanes_, chunk);
  blob_tile_kernels().write_words(room_.words, words_, chunk);
}

bool decode_chunk(const uint8_t* chunk, int bytes, uint8_t* symbols, int size, DecodingRoom& room) {
  if (bytes == 1) {
    std::memset(symbols, *chunk, size);
    return true;
  }
  if (bytes < rans::kMapBytes || bytes > size) return false;
  uint8_t table[rans::kMapBytes + rans::kSymbols];  // A copy, in case the blob changes.
  std::memcpy(table, chunk, min_of<size_t>(bytes, sizeof(table)));
  int present = 0;
  for (int byte = 0; byte < rans::kMapBytes; ++byte) present += std::popcount(table[byte]);
  const int lanes = rans::lanes_for(size);
  const int head = rans::head_bytes(present, lanes);
  if (bytes < head || (bytes - head) % 2 != 0) return false;
  rans::Tally all{};
  for (const uint8_t code : std::span(table + rans::kMapBytes, present))
    all = all + rans::Tally{1, rans::weight_of(code)};
  if (!all.is_sound()) return false;

  for_each_range(table, all, [&room](uint32_t symbol, const rans::Range& range) {
    uint32_t* slots = room.slots + range.start;
    const uint32_t first = symbol | (range.count - 1) << (8 + rans::kSlotBits);
    for (uint32_t slot = 0; slot < range.count; ++slot) slots[slot] = first + (slot << 8);
  });
  std::copy_n(chunk + rans::kMapBytes + present, 4 * lanes,
              reinterpret_cast<uint8_t*>(room.states));
  return blob_tile_kernels().decode_lanes(room, chunk + head, (bytes - head) / 2, size, symbols);
}

}  // namespace rle::cpu
