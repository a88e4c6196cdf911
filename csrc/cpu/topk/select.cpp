// Top-k by magnitude in about one read of the input. A sample gives a cutoff that slightly more
// than k elements exceed. The SIMD mask step lists those, and only that shortlist is ranked.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>

#include "cpu/parallel.h"
#include "cpu/simd/tile_kernels.h"
#include "cpu/topk/kernels.h"

namespace rle::cpu {
namespace {

constexpr int64_t kMaxSamples = 16384;
constexpr int64_t kElementsPerSample = 64;

// A shortlist is cut back to k once it has over 2k elements, and grows by up to a tile at a time.
int64_t shortlist_capacity(const Segment& segment) {
  return min_of(segment.size, 2 * segment.k + kMaxTileSize);
}

template <class T>
struct Shortlist {
  int64_t* positions;
  T* magnitudes;
  T* ranking;  // Scratch for nth_element.
  int64_t size = 0;

  // The n-th greatest of the first `count` magnitudes in `ranking`. n counts from 1.
  T nth_greatest(int64_t n, int64_t count) {
    std::nth_element(ranking, ranking + n - 1, ranking + count, std::greater<>());
    return ranking[n - 1];
  }

  // Keeps the top k in their input order, and returns the least magnitude among them.
  T cut_to(int64_t k) {
    std::copy_n(magnitudes, size, ranking);
    const T least = nth_greatest(k, size);
    int64_t ties = std::count(ranking, ranking + k, least);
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

// A magnitude that the top k very likely reach: the sample's own cutoff, lowered by three standard
// deviations.
template <class T>
T guess_cutoff(const TopkTask& task, const T* elements, const Segment& segment,
               Shortlist<T>& list) {
  const int64_t samples = min_of(segment.size / kElementsPerSample, kMaxSamples);
  const double expected = static_cast<double>(segment.k) / static_cast<double>(segment.size) *
                          static_cast<double>(samples);
  const auto n = static_cast<int64_t>(expected + 3 * std::sqrt(expected)) + 3;
  if (n > samples) return 0;
  const int64_t stride = segment.size / samples;
  for (int64_t sample = 0; sample < samples; ++sample) {
    // Without jitter, a fixed stride could sample only a few columns of a matrix.
    const uint64_t jitter = (static_cast<uint64_t>(sample) * 0x9E3779B97F4A7C15U >> 32) % stride;
    list.ranking[sample] = task.magnitude(elements[sample * stride + jitter]);
  }
  return list.nth_greatest(n, samples);
}

// Lists the positions of a tile's magnitudes that reach the cutoff, and returns how many there are.
template <class T>
int find_reaching(const TopkTask& task, const T* tile, int size, T cutoff, uint16_t* positions) {
  int count = 0;
  if (task.dtype == Dtype::kUInt64) {  // The mask step would drop the top bit.
    for (int index = 0; index < size; ++index) {
      positions[count] = static_cast<uint16_t>(index);
      count += tile[index] >= cutoff ? 1 : 0;
    }
    return count;
  }
  uint64_t bitmask[kMaxTileSize / kWordBits];
  const Bits128 limit{uint64_t{cutoff} - 1, 0};
  count = tile_kernels().mask(Selector::above(task.dtype, {}), limit, tile, nullptr, size, bitmask);
  if (count > 0) tile_kernels().compact(bitmask, size, count, positions);
  return count;
}

// Lists what reaches the cutoff, and raises the cutoff whenever the list grows long.
template <class T>
void list_from(T cutoff, const TopkTask& task, const T* elements, const Segment& segment,
               Shortlist<T>& list) {
  uint16_t positions[kMaxTileSize + kPositionSlack];
  list.size = 0;
  for (int64_t first = 0; first < segment.size; first += kMaxTileSize) {
    if (list.size > 2 * segment.k) cutoff = static_cast<T>(list.cut_to(segment.k) + 1);
    const T* tile = elements + first;
    const auto size = static_cast<int>(min_of<int64_t>(segment.size - first, kMaxTileSize));
    const int count = find_reaching(task, tile, size, cutoff, positions);
    for (int index = 0; index < count; ++index) {
      list.positions[list.size + index] = segment.begin + first + positions[index];
      list.magnitudes[list.size + index] = task.magnitude(tile[positions[index]]);
    }
    list.size += count;
  }
}

template <class T>
void select_segment(const TopkTask& task, const Segment& segment, Shortlist<T> list) {
  const T* elements = static_cast<const T*>(task.elements) + segment.begin;
  list_from(guess_cutoff(task, elements, segment, list), task, elements, segment, list);
  if (list.size < segment.k) list_from(T{0}, task, elements, segment, list);
  list.cut_to(segment.k);
  std::copy_n(list.positions, segment.k, task.positions + segment.first_output);
}

template <class T>
void select_all(Context& context, const TopkTask& task) {
  int64_t capacity = 0;
  int64_t elements = 0;
  for (const Segment& segment : task.segments) {
    capacity = max_of(capacity, shortlist_capacity(segment));
    elements += segment.size;
  }
  static_assert(kMaxSamples <= kMaxTileSize, "the sample must fit in the ranking");
  const int64_t segments = std::ssize(task.segments);
  const auto parts =
      static_cast<int>(min_of<int64_t>(parts_for(context, elements, 2 * sizeof(T)), segments));
  auto* positions = scratch<int64_t>(context, parts * capacity);
  auto* magnitudes = scratch<T>(context, parts * capacity);
  auto* ranking = scratch<T>(context, parts * capacity);
  // Segments differ greatly in size, so each thread takes the next when it is free.
  std::atomic<int64_t> next = 0;
  for_each_share(context, parts, parts, [&](int part, int64_t /*begin*/, int64_t /*end*/) {
    const int64_t share = part * capacity;
    for (int64_t index = next++; index < segments; index = next++) {
      select_segment<T>(task, task.segments[index],
                        {positions + share, magnitudes + share, ranking + share});
    }
  });
}

}  // namespace

void CpuTopkKernels::select(Context& context, const TopkTask& task) const {
  with_topk_width(task, [&]<class T>() { select_all<T>(context, task); });
}

}  // namespace rle::cpu
