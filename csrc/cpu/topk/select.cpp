// Finds the greatest magnitudes in about one read. A sample suggests a bar that few more than the
// winners clear, the SIMD mask step lists those, and only that shortlist is ranked.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>

#include "cpu/parallel.h"
#include "cpu/simd/tile_kernels.h"
#include "cpu/topk/kernels.h"

namespace rle::cpu {
namespace {

constexpr int64_t kNoBar = -1;
constexpr int64_t kMaxSamples = 16384;
constexpr int64_t kElementsPerSample = 64;

// A shortlist is cut when it passes twice the winners, and a tile may join it before that.
int64_t shortlist_room(const Contest& contest) {
  return lesser(contest.size, 2 * contest.winners + kMaxTileSize);
}

template <class T>
struct Shortlist {
  int64_t* positions;
  T* magnitudes;
  T* ranking;  // May be reordered at will.
  int64_t size = 0;

  // The magnitude in that place, from 1, among the first `count` of the ranking.
  T ranked(int64_t place, int64_t count) {
    std::nth_element(ranking, ranking + place - 1, ranking + count, std::greater<>());
    return ranking[place - 1];
  }

  // Keeps the best, in their order, and returns the least magnitude among them.
  T cut_to(int64_t winners) {
    std::copy_n(magnitudes, size, ranking);
    const T least = ranked(winners, size);
    int64_t ties = std::count(ranking, ranking + winners, least);
    int64_t kept = 0;
    for (int64_t index = 0; index < size; ++index) {
      const T magnitude = magnitudes[index];
      positions[kept] = positions[index];
      magnitudes[kept] = magnitude;
      kept += (magnitude > least) | (magnitude == least && ties-- > 0);
    }
    size = kept;
    return least;
  }
};

// A magnitude that the winners very likely exceed.
template <class T>
int64_t guess_bar(const T* elements, const Contest& contest, Shortlist<T>& list) {
  const int64_t samples = lesser(contest.size / kElementsPerSample, kMaxSamples);
  const double expected = static_cast<double>(contest.winners) / static_cast<double>(contest.size) *
                          static_cast<double>(samples);
  const auto place = static_cast<int64_t>(expected + 3 * std::sqrt(expected)) + 3;
  if (place > samples) return kNoBar;
  const int64_t stride = contest.size / samples;
  for (int64_t sample = 0; sample < samples; ++sample) {
    // Even steps would see only a few columns of a matrix.
    const uint64_t jitter = (static_cast<uint64_t>(sample) * 0x9E3779B97F4A7C15U >> 32) % stride;
    list.ranking[sample] = magnitude_bits(elements[sample * stride + jitter]);
  }
  return static_cast<int64_t>(list.ranked(place, samples)) - 1;
}

// Lists what exceeds the bar, and raises the bar whenever the list grows long.
template <class T>
void list_above(int64_t bar, const T* elements, Dtype dtype, const Contest& contest,
                Shortlist<T>& list) {
  const TileKernels& kernels = tile_kernels();
  const Selector selector = Selector::above(dtype, {});
  uint64_t bits[kMaxTileSize / kWordBits];
  uint16_t found[kMaxTileSize + kPositionSlack];
  list.size = 0;
  for (int64_t first = 0; first < contest.size; first += kMaxTileSize) {
    if (list.size > 2 * contest.winners) bar = static_cast<int64_t>(list.cut_to(contest.winners));
    const T* tile = elements + first;
    const auto size = static_cast<int>(lesser<int64_t>(contest.size - first, kMaxTileSize));
    const Bits128 limit{static_cast<uint64_t>(bar), 0};
    const int count = kernels.mask(selector, limit, tile, nullptr, size, bits);
    if (count == 0) continue;
    kernels.compact(bits, size, count, found);
    for (int index = 0; index < count; ++index) {
      list.positions[list.size + index] = contest.begin + first + found[index];
      list.magnitudes[list.size + index] = magnitude_bits(tile[found[index]]);
    }
    list.size += count;
  }
}

template <class T>
void decide(const LargestTask& task, const Contest& contest, Shortlist<T> list) {
  const T* elements = static_cast<const T*>(task.elements) + contest.begin;
  list_above(guess_bar(elements, contest, list), elements, task.dtype, contest, list);
  if (list.size < contest.winners) list_above(kNoBar, elements, task.dtype, contest, list);
  list.cut_to(contest.winners);
  std::copy_n(list.positions, contest.winners, task.positions + contest.first_winner);
}

template <class T>
void decide_all(Context& context, const LargestTask& task) {
  int64_t room = 0;
  int64_t elements = 0;
  for (const Contest& contest : task.contests) {
    room = greater(room, shortlist_room(contest));
    elements += contest.size;
  }
  static_assert(kMaxSamples <= kMaxTileSize, "the sample must fit in the ranking");
  const int64_t contests = std::ssize(task.contests);
  const auto parts =
      static_cast<int>(lesser<int64_t>(parts_for(context, elements, sizeof(T)), contests));
  auto* positions = scratch<int64_t>(context, parts * room);
  auto* magnitudes = scratch<T>(context, parts * room);
  auto* ranking = scratch<T>(context, parts * room);
  // Contests differ greatly in size, so each thread takes the next when it is free.
  std::atomic<int64_t> next = 0;
  for_each_share(context, parts, parts, [&](int part, int64_t /*begin*/, int64_t /*end*/) {
    const int64_t own = part * room;
    for (int64_t index = next++; index < contests; index = next++) {
      decide<T>(task, task.contests[index], {positions + own, magnitudes + own, ranking + own});
    }
  });
}

}  // namespace

void CpuLargestKernels::find(Context& context, const LargestTask& task) const {
  if (task.dtype == Dtype::kFloat32) return decide_all<uint32_t>(context, task);
  decide_all<uint64_t>(context, task);
}

}  // namespace rle::cpu
