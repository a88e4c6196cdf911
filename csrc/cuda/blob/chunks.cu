// Chunks, with a warp for each. See Note [Streams] in core/blob/streams.h.
#include <memory>

#include "core/errors.h"
#include "cuda/blob/decoder.h"
#include "cuda/blob/encoder.h"
#include "cuda/blob/kernels.h"
#include "cuda/blob/pages.h"
#include "cuda/pipeline/scan.h"

namespace rle::cuda {
namespace {

static_assert(rans::kMaxLanes == kWarpThreads && rans::kMapBytes == kWarpThreads);
static_assert(rans::kMaxLanes * rans::kSymbolsPerLane == blob::kBlockSize);

// The chunks of all blobs. Each chunk counts as a tile of size 1.
struct Chunks {
  WarpTiling tiling;
  const blob::Streams* blobs;
  int64_t* ends;  // Where each chunk ends within its section, going by the sizes.

  struct Chunk {
    const blob::Streams& streams;
    WarpTile tile;
    Plane plane;
    int64_t raw_offset;
    int weight;  // The weights of a block's planes sum to 0.
  };

  // Needs the whole warp.
  RLE_DEVICE Chunk operator[](int index) const {
    const WarpTile tile = tiling[index];
    const blob::Block block = blobs[tile.item].block_of(tile.begin);
    const int64_t plane = tile.begin - block.first_chunk;
    return {blobs[tile.item],
            tile,
            {hold_global(block.data + plane), block.width, block.size, block.is_borrowed},
            block.raw_offset + plane * block.size,
            plane == 0 ? 1 - block.width : 1};
  }
};

Chunks chunks_of(Context& context, std::span<const blob::Streams> blobs) {
  const WarpTiling tiling = tiling_of(
      context, blobs, 1, [](const blob::Streams& streams) { return streams.chunk_count(); });
  return {tiling, upload(context, blobs.data(), std::ssize(blobs)),
          scratch<int64_t>(context, tiling.tiles)};
}

struct MeasuredChunks {
  Chunks chunks;
  uint16_t* sizes;
  uint8_t* const* slots;  // The scratch for the slots of each blob.

  // With this much more room for each chunk, every slot can begin at a multiple of 16.
  static constexpr int64_t kSlack = sizeof(Vector);

  RLE_DEVICE Slot slot_of(const Chunks::Chunk& task) const {
    const int64_t offset = (task.raw_offset + (task.tile.begin + 1) * kSlack) & -kSlack;
    return {hold_global(slots[task.tile.item] + offset), task.plane.size};
  }
};

// The totals of one blob.
struct ChunkTotals {
  int64_t bytes;
  uint64_t disagreement;  // Not 0 if the planes of a block did not all see the same elements.
};

struct MeasureChunksKernel {
  using Shared = ChunkEncoder;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  MeasuredChunks measured;
  ChunkTotals* totals;

  RLE_DEVICE void operator()(Shared& encoder, int index) const {
    const Chunks::Chunk task = measured.chunks[index];
    const int size = encoder.encode(task.plane, measured.slot_of(task));
    if (lane_index() != 0) return;
    measured.sizes[index] = static_cast<uint16_t>(size);
    // These terms cancel if all passes over a block have seen the same elements.
    const uint64_t first = encoder.first_digest();
    const uint64_t term = first * task.weight + (encoder.last_digest() - first);
    if (term != 0) atomic_add(&totals[task.tile.item].disagreement, term);
  }
};

// The source and the sink of the scan of the chunks' sizes. Without `sizes`, as when reading, it
// takes the sizes that the blobs store.
struct SizesScan {
  Chunks chunks;
  const uint16_t* sizes = nullptr;
  const ChunkTotals* totals = nullptr;
  ChunkTotals* report = nullptr;  // The totals themselves, or a mailbox.

  RLE_DEVICE int64_t operator()(int64_t index, const Tile& tile) const {
    if (sizes != nullptr) return sizes[index];
    const uint16_t* stored = chunks.blobs[tile.item].sizes;
    return stored != nullptr ? stored[tile.begin] : 0;
  }
  RLE_DEVICE void operator()(int64_t index, const Tile& tile, int64_t end) const {
    chunks.ends[index] = end;
    if (report != nullptr && tile.ends_item)
      report[tile.item] = {end, totals[tile.item].disagreement};
  }
};

struct WriteChunksKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  MeasuredChunks measured;

  RLE_DEVICE void operator()(Shared& /*shared*/, int index) const {
    const Chunks::Chunk task = measured.chunks[index];
    const blob::Streams& streams = task.streams;
    if (streams.chunks == nullptr) return;
    const bool has_sizes = streams.sizes != nullptr;
    const int size = measured.sizes[index];
    uint8_t* chunk = hold_global(
        streams.chunks + (has_sizes ? measured.chunks.ends[index] - size : task.raw_offset));
    if (has_sizes && lane_index() == 0)
      streams.sizes[task.tile.begin] = static_cast<uint16_t>(size);
    // A blob without sizes stores every chunk raw, even one that would have shrunk a little.
    if (!has_sizes && size < task.plane.size)
      return copy_plane(task.plane, {chunk, 1, task.plane.size});
    copy_bytes<4>(measured.slot_of(task).chunk(size), chunk, size);
  }

  // Valid only for a single blob.
  RLE_DEVICE Written written(int first, int last) const {
    const blob::Streams& streams = *measured.chunks.blobs;
    if (streams.sizes == nullptr) return {};
    const auto* chunks = reinterpret_cast<const char*>(streams.chunks);
    const int64_t* ends = measured.chunks.ends;
    return {streams.sums, chunks + (first > 0 ? ends[first - 1] : 0), chunks + ends[last]};
  }
};

struct ReadChunksKernel {
  using Shared = ChunkDecoder;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  Chunks chunks;
  uint64_t* faults;

  RLE_DEVICE void operator()(Shared& decoder, int index) const {
    const auto [streams, tile, plane, raw_offset, weight] = chunks[index];
    const bool has_sizes = streams.sizes != nullptr;
    // The size is read again here, so it may differ from the one that was summed, and is checked.
    const int size = has_sizes ? shuffle<int>(streams.sizes[tile.begin], 0) : plane.size;
    const int64_t end = has_sizes ? chunks.ends[index] : raw_offset + size;
    bool sound = !has_sizes || (size <= end && end <= streams.bytes &&
                                chunks.ends[index + tile.left - 1] == streams.bytes);
    if (sound) {
      uint8_t* chunk = hold_global(streams.chunks + end - size);
      if (size == plane.size || size == 1) {
        copy_plane({chunk, size == 1 ? 0 : 1, plane.size}, plane);
      } else {
        sound = decoder.decode(chunk, size, plane);
      }
    }
    if (!sound && lane_index() == 0) faults[tile.item] = 1;
  }
};

}  // namespace

const void* CudaBlobKernels::measure_chunks(Context& context, std::span<const blob::Streams> blobs,
                                            int64_t* chunk_bytes) const {
  auto* totals = blob::zeroed_scratch<ChunkTotals>(*this, context, blobs.size());
  const Chunks chunks = chunks_of(context, blobs);
  const auto room_for = [](const blob::Streams& streams) {
    constexpr int64_t kSlack = MeasuredChunks::kSlack;
    return (streams.raw_bytes() / kSlack + streams.chunk_count() + 1) * kSlack;
  };
  int64_t bytes = 0;
  for (const blob::Streams& streams : blobs) bytes += room_for(streams);
  auto* next = scratch<uint8_t>(context, bytes);
  std::vector<uint8_t*> slots;
  for (const blob::Streams& streams : blobs)
    slots.push_back(std::exchange(next, next + room_for(streams)));
  const auto measured = std::make_shared<MeasuredChunks>(
      MeasuredChunks{chunks, scratch<uint16_t>(context, chunks.tiling.tiles),
                     upload(context, slots.data(), std::ssize(slots))});
  context.keep(measured);
  for_each_warp(context, chunks.tiling.tiles, MeasureChunksKernel{*measured, totals});
  const bool is_mailed = blobs.size() == 1 && blobs[0].chunk_count() > 0;
  const Mailbox<ChunkTotals> mailbox(context, is_mailed);
  const SizesScan scan{chunks, measured->sizes, totals, is_mailed ? mailbox.place() : totals};
  scan_items<int64_t>(context, chunks.tiling, scan, Sum{});
  for (const ChunkTotals& blob_totals :
       is_mailed ? std::vector{mailbox.wait()}
                 : blob::fetch_array(*this, context, totals, blobs.size())) {
    if (blob_totals.disagreement != 0) input_changed();
    *chunk_bytes++ += blob_totals.bytes;
  }
  return measured.get();
}

void CudaBlobKernels::write_chunks(Context& context, std::span<const blob::Streams> blobs,
                                   const void* measurement) const {
  MeasuredChunks measured = *static_cast<const MeasuredChunks*>(measurement);
  measured.chunks.blobs = upload(context, blobs.data(), std::ssize(blobs));
  const auto tasks = warp_tasks(measured.chunks.tiling.tiles, WriteChunksKernel{measured});
  job_of(context, ThenSumPages<WriteChunksKernel>{tasks, blobs[0].sums.done != nullptr})();
}

void CudaBlobKernels::read_chunks(Context& context, std::span<const blob::Streams> blobs,
                                  uint64_t* faults) const {
  const Chunks chunks = chunks_of(context, blobs);
  const SizesScan scan{chunks};
  scan_items<int64_t>(context, chunks.tiling, scan, Sum{});
  for_each_warp(context, chunks.tiling.tiles, ReadChunksKernel{chunks, faults});
}

}  // namespace rle::cuda
