// Chunks on torch's threads, a block at a time. See Note [Streams] in core/blob/streams.h.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "core/errors.h"
#include "cpu/blob/coder.h"
#include "cpu/blob/kernels.h"
#include "cpu/parallel.h"

namespace rle::cpu {
namespace {

using blob::kBlockSize;

// A chunk that is not raw is coded when it is measured, and kept until it is written.
struct Measured {
  const uint8_t* coded;
  int size;
  uint64_t checksum;  // The checksum of the block's Snapshot, if the block was copied.
};

// Raw planes are read again when they are written, and must then belong to the same elements as the
// coded planes. So each pass copies a borrowed block, and the checksums of the two copies are
// compared. See Note [Raced inputs].
struct Snapshot {
  const uint8_t* data;
  uint64_t checksum = 0;

  Snapshot(const blob::Block& block, uint8_t* room) : data(block.data) {
    if (!block.is_borrowed || block.width == 1) return;
    const int64_t bytes = int64_t{block.size} * block.width;
    data = static_cast<uint8_t*>(std::memcpy(room, block.data, bytes));
    checksum = blob_tile_kernels().checksum(reinterpret_cast<char*>(room), bytes, 0, false);
  }
};

// The blocks of all blobs.
class Blocks {
 public:
  struct Task : blob::Block {
    size_t item;
    int64_t first_in_all;  // Its first chunk, counted over all blobs.
    int64_t offset = 0;    // Where that chunk begins in its section, once the sizes are known.
  };

  explicit Blocks(std::span<const blob::Streams> blobs) {
    for (size_t item = 0; item < blobs.size(); ++item) {
      for (int64_t chunk = 0; chunk < blobs[item].chunk_count();) {
        const Task& task = tasks.emplace_back(Task{blobs[item].block_of(chunk), item, chunks});
        chunk += task.width;
        chunks += task.width;
        bytes += int64_t{task.size} * task.width;
        widest_ = max_of(widest_, task.width);
      }
    }
  }

  // Calls visit(task, room, planes). Each thread has a Room, and space for the planes of a block
  // and for one more plane.
  template <class Room, class Visit>
  void for_each(Context& context, const Visit& visit) const {
    constexpr int kCost = 16;  // Coding a byte takes about as long as moving this many bytes.
    const auto parts =
        static_cast<int>(clamped<int64_t>(std::ssize(tasks), 1, parts_for(context, bytes, kCost)));
    auto* rooms = scratch<Room>(context, parts);
    const int64_t plane_bytes = (int64_t{widest_} + 1) * kBlockSize;
    auto* planes = scratch<uint8_t>(context, parts * plane_bytes);
    parallel_for(context, std::ssize(tasks), parts, [&](int part, int64_t begin, int64_t end) {
      for (; begin < end; ++begin) visit(tasks[begin], rooms[part], planes + part * plane_bytes);
    });
  }

  std::vector<Task> tasks;
  int64_t chunks = 0;
  int64_t bytes = 0;

 private:
  int widest_ = 1;
};

struct NoRoom {};

}  // namespace

const void* CpuBlobKernels::measure_chunks(Context& context, std::span<const blob::Streams> blobs,
                                           int64_t* totals) const {
  const Blocks blocks(blobs);
  auto* measured = scratch<Measured>(context, blocks.chunks);
  // This buffer is filled from its start, so that the system never maps the unused rest.
  auto* kept = scratch<uint8_t>(context, blocks.bytes);
  std::atomic<int64_t> used = 0;
  blocks.for_each<EncodingRoom>(context, [&](const auto& task, EncodingRoom& room, uint8_t* bytes) {
    const Snapshot block(task, bytes + kBlockSize);
    for (int plane = 0; plane < task.width; ++plane) {
      Measured& chunk = measured[task.first_in_all + plane];
      chunk = {nullptr, task.size, block.checksum};
      if (looks_like_noise(block.data + plane, task.width, task.size)) continue;
      blob_tile_kernels().take_plane(block.data, task.width, task.size, plane, bytes);
      const ChunkEncoder encoder(bytes, task.size, room);
      if (encoder.size() >= task.size) continue;
      uint8_t* place = kept + used.fetch_add(encoder.size(), std::memory_order_relaxed);
      encoder.write(place);
      chunk = {place, encoder.size(), block.checksum};
    }
  });
  for (const Blocks::Task& task : blocks.tasks) {
    for (int plane = 0; plane < task.width; ++plane)
      totals[task.item] += measured[task.first_in_all + plane].size;
  }
  return measured;
}

void CpuBlobKernels::write_chunks(Context& context, std::span<const blob::Streams> blobs,
                                  const void* measurement) const {
  const auto* measured = static_cast<const Measured*>(measurement);
  Blocks blocks(blobs);
  int64_t offset = 0;
  for (Blocks::Task& task : blocks.tasks) {
    uint16_t* sizes = blobs[task.item].sizes;
    task.offset = offset = sizes == nullptr || task.first_chunk == 0 ? task.raw_offset : offset;
    for (int plane = 0; sizes != nullptr && plane < task.width; ++plane) {
      offset += sizes[task.first_chunk + plane] = measured[task.first_in_all + plane].size;
    }
  }
  blocks.for_each<NoRoom>(context, [&](const auto& task, NoRoom& /*room*/, uint8_t* bytes) {
    const blob::Streams& streams = blobs[task.item];
    if (streams.chunks == nullptr) return;
    uint8_t* out = streams.chunks + task.offset;
    std::optional<Snapshot> block;
    for (int plane = 0; plane < task.width; ++plane) {
      const auto [coded, size, checksum] = measured[task.first_in_all + plane];
      if (coded != nullptr && streams.sizes != nullptr) {
        out = std::copy_n(coded, size, out);
        continue;
      }
      if (!block && block.emplace(task, bytes).checksum != checksum) input_changed();
      blob_tile_kernels().take_plane(block->data, task.width, task.size, plane, out);
      out += task.size;
    }
  });
}

void CpuBlobKernels::read_chunks(Context& context, std::span<const blob::Streams> blobs,
                                 uint64_t* faults) const {
  Blocks blocks(blobs);
  std::vector<uint16_t> sizes;  // Each is read only once, in case the blob changes.
  sizes.reserve(blocks.chunks);
  std::vector<int64_t> ends(blobs.size());
  for (Blocks::Task& task : blocks.tasks) {
    const uint16_t* stored = blobs[task.item].sizes;
    task.offset = ends[task.item];
    for (int plane = 0; plane < task.width; ++plane) {
      ends[task.item] +=
          sizes.emplace_back(stored != nullptr ? stored[task.first_chunk + plane] : task.size);
    }
  }
  blocks.for_each<DecodingRoom>(context, [&](const auto& task, DecodingRoom& room, uint8_t* bytes) {
    const uint8_t* planes[sizeof(Bits128)];
    const uint8_t* chunk = blobs[task.item].chunks;
    int64_t offset = task.offset;
    bool sound = ends[task.item] == blobs[task.item].bytes;
    for (int plane = 0; sound && plane < task.width; ++plane, bytes += kBlockSize) {
      const int size = sizes[task.first_in_all + plane];
      planes[plane] = size == task.size ? chunk + offset : bytes;
      sound = size == task.size || decode_chunk(chunk + offset, size, bytes, task.size, room);
      offset += size;
    }
    if (sound) return blob_tile_kernels().join_planes(planes, task.width, task.size, task.data);
    __atomic_store_n(faults + task.item, 1, __ATOMIC_RELAXED);
  });
}

}  // namespace rle::cpu
