// From a bitmask and values to elements, or to gaps.
#include "cuda/blob/kernels.h"
#include "cuda/blob/tiles.h"

namespace rle::cuda {
namespace {

// This thread's word of a tile of a mask, which is padded to 64 bits.
RLE_DEVICE uint32_t own_word(const char* mask, int64_t size, int64_t tile) {
  const int64_t word = tile * kBlockThreads + thread_index();
  const bool exists = mask != nullptr && word / 2 * 64 < size;
  return exists ? reinterpret_cast<const uint32_t*>(mask)[word] : 0;
}

struct CountMarksKernel {
  using Shared = NoShared;
  const char* mask;
  int64_t size;
  int64_t* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int count = block_reduce(count_bits(own_word(mask, size, tile)), Sum{});
    if (thread_index() == 0) counts[tile] = count;
  }
};

struct GapsKernel {
  using Shared = Positions<kTileSize>;

  const char* mask;
  int64_t size;
  const int64_t* running;
  blob::Numbers gaps;

  RLE_DEVICE void operator()(Shared& positions, int64_t tile) const {
    const int64_t offset = count_before(tile);
    const auto count = static_cast<int>(running[tile] - offset);
    if (count == 0) return;
    list_marks(own_word(mask, size, tile), positions);
    for (int mark = thread_index(); mark < count; mark += kBlockThreads) {
      const int64_t previous =
          mark > 0 ? positions.at(mark - 1) : last_mark_before(tile) - tile * kTileSize;
      gaps.store(offset + mark, positions.at(mark) - previous - 1);
    }
  }

  RLE_HOST_DEVICE int64_t count_before(int64_t tile) const {
    return tile > 0 ? running[tile - 1] : 0;
  }

  // Or -1.
  RLE_DEVICE int64_t last_mark_before(int64_t tile) const {
    if (count_before(tile) == 0) return -1;
    const int64_t holder = last_at_most(0, tile, count_before(tile) - 1,
                                        [this](int64_t index) { return count_before(index); });
    const auto* words = reinterpret_cast<const uint32_t*>(mask);
    int64_t word = (holder + 1) * kBlockThreads - 1;
    while (words[word] == 0) --word;
    return word * kWordBits + highest_bit(words[word]);
  }
};

template <class T>
struct UnpackKernel {
  struct Shared {
    uint32_t marks[kBlockThreads];
    uint32_t flags[kBlockThreads];
    int marks_before[kBlockThreads];
  };

  Tiling tiling;
  Operand dense;
  blob::Unpacking how;

  RLE_DEVICE void operator()(Shared& shared, int64_t index) const {
    const uint32_t own = own_word(how.mask, tiling.items.elements, index);
    int total = 0;
    shared.marks[thread_index()] = own;
    shared.flags[thread_index()] = own_word(how.flags, tiling.items.elements, index);
    shared.marks_before[thread_index()] = block_exclusive_scan(count_bits(own), 0, Sum{}, total);
    sync_block();

    const Tile tile = tiling.tile(index);
    const TileView<T> out(dense, tiling.items, tile);
    const T* values = reinterpret_cast<const T*>(how.values);
    if (how.mask != nullptr && index > 0) values += how.running[index - 1];
    for (int first = thread_index() * kLanes<T>; first < tile.size; first += kPageElements<T>) {
      const int word = first / kWordBits;
      const int shift = first % kWordBits;
      const uint32_t marks = shared.marks[word];
      const int rank = shared.marks_before[word] + count_bits(marks & ~(~0U << shift));
      const Vector old = how.unmarked == blob::Unmarked::kUnchanged ? out.load(first) : Vector{};
      out.store(first, unpack_vector(values + rank, marks >> shift, shared.flags[word] >> shift,
                                     old, tile.size - first));
    }
  }

  RLE_DEVICE Vector unpack_vector(const T* values, uint32_t marks, uint32_t flags,
                                  const Vector& old, int elements_left) const {
    const bool fills_runs = how.unmarked == blob::Unmarked::kNextValue;
    Vector vector{};
    RLE_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const bool marked = (marks >> lane & 1) != 0;
      T element = (flags >> lane & 1) != 0 ? narrow_bits<T>(how.flag_bit) : get_lane<T>(old, lane);
      if (marked || (fills_runs && lane < elements_left)) element = *values;
      if (marked) ++values;
      set_lane(vector, lane, element);
    }
    return vector;
  }
};

}  // namespace

blob::MarkCounts CudaBlobKernels::count_marks(Context& context, const char* mask,
                                              int64_t size) const {
  const int64_t tiles = ceil_div(size, kTileSize);
  if (tiles == 0) return {nullptr, 0};
  auto* counts = scratch<int64_t>(context, tiles);
  for_each_tile(context, tiles, CountMarksKernel{mask, size, counts});
  const int64_t* running = running_sums(context, counts, tiles);
  return {running, wait_for(context, running + tiles - 1)};
}

void CudaBlobKernels::gaps_of_mask(Context& context, const char* mask, int64_t size,
                                   const int64_t* running, const blob::Numbers& gaps) const {
  for_each_tile(context, ceil_div(size, kTileSize), GapsKernel{mask, size, running, gaps});
}

void CudaBlobKernels::unpack(Context& context, const blob::Unpacking& how,
                             const blob::Elements& out) const {
  const Tiling tiling = tiling_of(context, out);
  with_width(out.width, [&]<class T>() {
    for_each_tile(context, tiling.tiles, UnpackKernel<T>{tiling, out.operand, how});
  });
}

}  // namespace rle::cuda
