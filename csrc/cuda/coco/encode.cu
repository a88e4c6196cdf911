// Mask, scan and compact. The mask step reads rows and writes its bits column by column, so only
// bits are ever transposed.
#include "cuda/coco/kernels.h"
#include "cuda/coco/patches.h"
#include "cuda/staging.h"

namespace rle::cuda {
namespace {

// A bit for each pixel that differs from the one before it. Columns have a row more than the mask,
// in which the last column marks the edge that closes a mask that ends in foreground.
struct ChangeWords {
  static constexpr int kPerThread = 4;
  static constexpr int kPerTile = kBlockThreads * kPerThread;

  uint32_t* words;
  int64_t count;
  int64_t per_column;

  // This thread's word `part` of a tile.
  RLE_DEVICE static int64_t place(int64_t tile, int part) {
    return tile * kPerTile + int64_t{thread_index()} * kPerThread + part;
  }

  RLE_DEVICE int count_of_thread(int64_t tile) const {
    int bits = 0;
    RLE_UNROLL
    for (int part = 0; part < kPerThread; ++part) {
      if (place(tile, part) < count) bits += count_bits(words[place(tile, part)]);
    }
    return bits;
  }
};

template <bool kThresholded, class T, int kColumns>
struct FindChangesKernel {
  coco::Pixels pixels;
  coco::Foreground foreground;
  ChangeWords changes;

  RLE_HOST_DEVICE Patches<kColumns> patches() const { return {changes.per_column, pixels.width}; }

  RLE_DEVICE const T* address(int64_t mask, int64_t row, int64_t column) const {
    return reinterpret_cast<const T*>(pixels.data) + mask * pixels.mask_stride +
           row * pixels.row_stride + column * pixels.column_stride;
  }

  RLE_DEVICE uint32_t bit_of(T pixel) const { return foreground.has<kThresholded>(pixel) ? 1 : 0; }

  // Shifts a row's pixels into the top of each column's word.
  RLE_DEVICE void shift_in_row(const T* row, uint32_t* words) const {
    if constexpr (kColumns == 1) {
      words[0] = words[0] >> 1 | bit_of(*row) << 31;
    } else {
      const Vector loaded = load_vector(row);
      RLE_UNROLL
      for (int lane = 0; lane < kColumns; ++lane) {
        words[lane] = words[lane] >> 1 | bit_of(get_lane<T>(loaded, lane)) << 31;
      }
    }
  }

  // The pixel before the first of a column of the patch.
  RLE_DEVICE uint32_t bit_before(const Patch& patch, int64_t column) const {
    if (patch.band > 0) return bit_of(*address(patch.mask, patch.row() - 1, column));
    return column > 0 ? bit_of(*address(patch.mask, pixels.height - 1, column - 1)) : 0;
  }

  RLE_DEVICE void operator()(int64_t index) const {
    constexpr int kInFlight = 4;
    const Patch patch = patches()[index];
    const auto rows = static_cast<int>(lesser<int64_t>(kPatchRows, pixels.height - patch.row()));
    uint32_t words[kColumns] = {};
    int row = 0;
    RLE_NO_UNROLL
    for (; row + kInFlight <= rows; row += kInFlight) {
      RLE_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        shift_in_row(address(patch.mask, patch.row() + row + load, patch.column), words);
      }
    }
    RLE_NO_UNROLL
    for (; row < rows; ++row) {
      shift_in_row(address(patch.mask, patch.row() + row, patch.column), words);
    }

    RLE_UNROLL
    for (int lane = 0; lane < kColumns; ++lane) {
      const int64_t column = patch.column + lane;
      const uint32_t word = rows > 0 ? words[lane] >> (kPatchRows - rows) : 0;
      const bool whole = rows == kPatchRows || column == pixels.width - 1;
      changes.words[(patch.mask * pixels.width + column) * changes.per_column + patch.band] =
          (word ^ (word << 1 | bit_before(patch, column))) & (whole ? ~0U : (1U << rows) - 1);
    }
  }
};

struct CountChangesKernel {
  using Shared = NoShared;
  ChangeWords changes;
  int32_t* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    const int count = block_reduce(changes.count_of_thread(tile), Sum{});
    if (thread_index() == 0) counts[tile] = count;
  }
};

struct EmitEdgesKernel {
  using Shared = NoShared;
  ChangeWords changes;
  int64_t height;
  int64_t width;
  const int64_t* running;
  uint32_t* edges;
  int64_t* offsets;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t tile) const {
    int total = 0;
    int64_t next = (tile > 0 ? running[tile - 1] : 0) +
                   block_exclusive_scan(changes.count_of_thread(tile), 0, Sum{}, total);
    const int64_t first = ChangeWords::place(tile, 0);
    const int64_t end = lesser(first + ChangeWords::kPerThread, changes.count);
    int64_t band = first % changes.per_column;
    int64_t column = first / changes.per_column % width;
    int64_t mask = first / changes.per_column / width;
    if (first == 0) offsets[0] = 0;
    for (int64_t place = first; place < end; ++place) {
      const auto origin = static_cast<uint32_t>(column * height + band * kPatchRows);
      for (uint32_t bits = changes.words[place]; bits != 0; bits &= bits - 1) {
        edges[next++] = origin + lowest_bit(bits);
      }
      if (++band < changes.per_column) continue;
      band = 0;
      if (++column < width) continue;
      column = 0;
      offsets[++mask] = next;
    }
  }
};

template <bool kThresholded, class T>
void find_changes(Context& context, const coco::Pixels& pixels, const coco::Foreground& foreground,
                  const ChangeWords& changes) {
  const auto run = [&](const auto& kernel) {
    for_each_index(context, pixels.count * kernel.patches().per_mask(), kernel);
  };
  const bool vectors = pixels.column_stride == 1 && starts_vector(pixels.data) &&
                       (pixels.width | pixels.row_stride | pixels.mask_stride) % kLanes<T> == 0;
  if (vectors) {
    run(FindChangesKernel<kThresholded, T, kLanes<T>>{pixels, foreground, changes});
  } else {
    run(FindChangesKernel<kThresholded, T, 1>{pixels, foreground, changes});
  }
}

}  // namespace

void CudaCocoKernels::encode(Context& context, const coco::Pixels& pixels,
                             const coco::Foreground& foreground, int64_t* offsets,
                             const coco::AllocateEdges& allocate) const {
  if (pixels.count * pixels.height * pixels.width == 0) {
    fill_bytes(context, offsets, 0, (pixels.count + 1) * static_cast<int64_t>(sizeof(int64_t)));
    allocate(0);
    return;
  }
  const int64_t per_column = pixels.height / kPatchRows + 1;
  const int64_t words = pixels.count * pixels.width * per_column;
  const ChangeWords changes{scratch<uint32_t>(context, words), words, per_column};
  coco::with_foreground(foreground, [&]<bool kThresholded, class T>() {
    find_changes<kThresholded, T>(context, pixels, foreground, changes);
  });

  const int64_t tiles = ceil_div(words, ChangeWords::kPerTile);
  auto* counts = scratch<int32_t>(context, tiles);
  auto* running = scratch<int64_t>(context, tiles);
  for_each_tile(context, tiles, CountChangesKernel{changes, counts});
  inclusive_scan(context, tiles, ItemAt<int32_t, int64_t>{counts}, Sum{}, running);

  uint32_t* edges = allocate(wait_for(context, running + tiles - 1));
  for_each_tile(context, tiles,
                EmitEdgesKernel{changes, pixels.height, pixels.width, running, edges, offsets});
}

}  // namespace rle::cuda
