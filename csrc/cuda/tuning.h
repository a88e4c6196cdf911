// The constants that only affect speed. `make gpu-tune` builds and times each with the other values
// that its line lists, and the best can be tried with -DRLE_TUNE_<name>=<value>.
#pragma once

#include "core/integers.h"

// Threads of a block, in the kernels whose warps work alone.
#ifndef RLE_TUNE_THREADS
#define RLE_TUNE_THREADS 256  // Or 128.
#endif

// Threads that should fit on a multiprocessor at once, for contiguous and for strided tensors.
// More of them hide more latency, and leave each fewer registers.
#ifndef RLE_TUNE_RESIDENT_THREADS
#define RLE_TUNE_RESIDENT_THREADS 1536  // Or 1024.
#endif
#ifndef RLE_TUNE_RESIDENT_STRIDED_THREADS
#define RLE_TUNE_RESIDENT_STRIDED_THREADS 1024  // Or 768.
#endif

// The most input that a warp encodes, and the output that it decodes.
#ifndef RLE_TUNE_INPUT_TILE_BYTES
#define RLE_TUNE_INPUT_TILE_BYTES 8192  // Or 4096, 16384.
#endif
#ifndef RLE_TUNE_OUTPUT_TILE_BYTES
#define RLE_TUNE_OUTPUT_TILE_BYTES 4096  // Or 2048.
#endif

// Input tiles shrink until each multiprocessor has this many.
#ifndef RLE_TUNE_TILES_PER_MULTIPROCESSOR
#define RLE_TUNE_TILES_PER_MULTIPROCESSOR 32  // Or 8, 64.
#endif

// Vectors that a thread has in flight while masking, and elements while scattering.
#ifndef RLE_TUNE_MASK_LOADS
#define RLE_TUNE_MASK_LOADS 4  // Or 2.
#endif
#ifndef RLE_TUNE_SCATTER_LOADS
#define RLE_TUNE_SCATTER_LOADS 4  // Or 2, 8.
#endif

// A tile is sparse, and is compacted in the mask step, if at most one in this many elements is
// marked.
#ifndef RLE_TUNE_SPARSE_ONE_IN
#define RLE_TUNE_SPARSE_ONE_IN 16  // Or 64.
#endif

// Wide elements are encoded in one pass if the capacity has at least one run for this many
// elements.
#ifndef RLE_TUNE_ONE_PASS_ONE_IN
#define RLE_TUNE_ONE_PASS_ONE_IN 8  // Or 2, 32.
#endif

// Up to this many tiles for each multiprocessor, the kernel that sums the tiles also scans them.
#ifndef RLE_TUNE_LAST_BLOCK_TILES
#define RLE_TUNE_LAST_BLOCK_TILES 64  // Or 16, 128.
#endif

namespace rle::cuda::tuning {

inline constexpr int kThreads = RLE_TUNE_THREADS;
inline constexpr int kResidentThreads = RLE_TUNE_RESIDENT_THREADS;
inline constexpr int kResidentStridedThreads = RLE_TUNE_RESIDENT_STRIDED_THREADS;
inline constexpr int kInputTileBytes = RLE_TUNE_INPUT_TILE_BYTES;
inline constexpr int kOutputTileBytes = RLE_TUNE_OUTPUT_TILE_BYTES;
inline constexpr int kTilesPerMultiprocessor = RLE_TUNE_TILES_PER_MULTIPROCESSOR;
inline constexpr int kMaskLoads = RLE_TUNE_MASK_LOADS;
inline constexpr int kScatterLoads = RLE_TUNE_SCATTER_LOADS;
inline constexpr int kSparseOneIn = RLE_TUNE_SPARSE_ONE_IN;
inline constexpr int kOnePassOneIn = RLE_TUNE_ONE_PASS_ONE_IN;
inline constexpr int kLastBlockTiles = RLE_TUNE_LAST_BLOCK_TILES;

// The resident threads of a kernel. They are fewer if the kernel would spill unless each thread
// gets `registers` of a multiprocessor's 64 Ki.
constexpr int resident_threads(bool packed, int registers = 1) {
  const int wanted = packed ? kResidentThreads : kResidentStridedThreads;
  return min_of(wanted, (1 << 16) / registers / 256 * 256);
}

}  // namespace rle::cuda::tuning
