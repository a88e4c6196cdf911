// Mask, scan, compact and scatter, from pixels to edges.
#include "cuda/coco/changes.h"
#include "cuda/coco/kernels.h"
#include "cuda/pipeline/compact.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

// A warp for each tile of the bitmask.
struct CountChangesKernel {
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  using Shared = NoShared;

  ChangeWords changes;
  uint32_t* counts;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    const uint32_t count = changes.count(int64_t{tile} * ChangeWords::kTileSize, changes.size);
    if (lane_index() == 0) counts[tile] = count;
  }
};

struct EncodeReport {
  int64_t edges;
  int64_t unusual;
};

// The output of the scan of the tiles' counts.
struct StoreAndReportEdges {
  int64_t* running;
  int64_t last_tile;
  const uint32_t* unusual;  // May be null.
  EncodeReport* report;

  RLE_DEVICE void operator()(int64_t tile, int64_t total) const {
    running[tile] = total;
    if (tile == last_tile) *report = {total, unusual != nullptr ? *unusual : 0};
  }
};

// The first `tiles` warps each turn a tile of the bitmask into edges. Each later warp writes one
// entry of `offsets`.
struct EmitEdgesKernel {
  static constexpr int kChunks = ChangeWords::kChunks;
  static constexpr int kResidentThreads = tuning::kResidentThreads;
  using Shared = Positions<kWarpThreads * kWordBits>;

  ChangeWords changes;
  int tiles;
  uint32_t height;
  uint32_t width;
  const int64_t* running;  // The inclusive scan of the tiles' counts.
  uint32_t* edges;
  int64_t* offsets;

  RLE_DEVICE void operator()(Shared& positions, int task) const {
    if (task >= tiles) return find_offset(task - tiles);
    const int64_t earlier = edges_before(task);
    if (running[task] == earlier) return;

    const int64_t first = int64_t{task} * ChangeWords::kTileSize;
    uint32_t words[kChunks];
    changes.load(first, changes.size, words);
    const auto bands = static_cast<uint32_t>(changes.bands);
    const auto first_column = static_cast<uint32_t>(first / bands % width);
    uint32_t band = static_cast<uint32_t>(first % bands) + lane_index();
    uint32_t* next = edges + earlier;
    RLE_NO_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk, band += kWarpThreads) {
      // Shifting the array keeps it in registers, which indexing it by `chunk` would not.
      const uint32_t word = words[0];
      RLE_UNROLL
      for (int later = 1; later < kChunks; ++later) words[later - 1] = words[later];
      if (ballot(word != 0) == 0) continue;

      // A tile may reach into later masks, where the columns start at 0 again.
      const uint32_t columns_on = band / bands;
      const uint32_t columns_left = width - first_column;
      const uint32_t column = columns_on < columns_left ? first_column + columns_on
                                                        : (columns_on - columns_left) % width;
      next += scatter(positions, word, column * height + band % bands * kWordBits, next);
    }
  }

  // `origin` is the first pixel of this lane's word. Returns how many edges the warp's words have.
  RLE_DEVICE static int scatter(Shared& positions, uint32_t word, uint32_t origin, uint32_t* out) {
    const int count = positions.list_warp(word, lane_index() * kWordBits);
    RLE_NO_UNROLL
    for (int start = 0; start < count; start += kWarpThreads) {
      const int slot = start + lane_index();
      const uint32_t position = slot < count ? positions.at(slot) : 0;
      const uint32_t edge =
          shuffle(origin, static_cast<int>(position / kWordBits)) + position % kWordBits;
      if (slot < count) out[slot] = edge;
    }
    sync_warp();
    return count;
  }

  RLE_DEVICE void find_offset(int64_t mask) const {
    const int64_t end = mask * width * changes.bands;
    const int64_t tile = end / ChangeWords::kTileSize;
    const int64_t offset = edges_before(tile) + changes.count(tile * ChangeWords::kTileSize, end);
    if (lane_index() == 0) offsets[mask] = offset;
  }

  RLE_DEVICE int64_t edges_before(int64_t tile) const { return tile > 0 ? running[tile - 1] : 0; }
};

void mask_pixels(Context& context, const coco::Pixels& pixels, const coco::Foreground& foreground,
                 const ChangeWords& changes, uint32_t* unusual) {
  coco::with_foreground(foreground, [&]<bool kThresholded, class T>() {
    const WordPredicate<kThresholded, T> test(foreground);
    const auto run = [&]<Reading kReading>() {
      using Kernel = FindChangesKernel<kThresholded, T, kReading>;
      const Kernel kernel{pixels, foreground, test, changes, unusual};
      for_each_index(context, kernel.threads(), kernel);
    };
    // Vectors across a narrow mask would leave most threads idle.
    if (pixels.column_stride == 1 && pixels.width >= 4 * kLanes<T>) {
      run.template operator()<Reading::kRows>();
    } else if (pixels.row_stride == 1) {
      run.template operator()<Reading::kColumns>();
    } else {
      run.template operator()<Reading::kElements>();
    }
  });
}

}  // namespace

bool CudaCocoKernels::encode(Context& context, const coco::Pixels& pixels,
                             const coco::Foreground& foreground, int64_t* offsets,
                             const coco::AllocateEdges& allocate) const {
  if (pixels.count * pixels.height * pixels.width == 0) {
    fill_bytes(context, offsets, 0, (pixels.count + 1) * static_cast<int64_t>(sizeof(int64_t)));
    allocate(0);
    return false;
  }
  const Mailbox<EncodeReport> mailbox(context, true);
  const int64_t bands = pixels.height / kWordBits + 1;
  const int64_t words = pixels.count * pixels.width * bands;
  const int64_t tiles = ceil_div(words, ChangeWords::kTileSize);
  const ChangeWords changes{scratch<uint32_t>(context, words), words, bands};
  auto* counts = scratch<uint32_t>(context, tiles);
  auto* running = scratch<int64_t>(context, tiles);
  auto* unusual = foreground.watches ? scratch<uint32_t>(context, 1) : nullptr;

  if (unusual != nullptr) fill_bytes(context, unusual, 0, sizeof(uint32_t));
  mask_pixels(context, pixels, foreground, changes, unusual);
  launch_and_scan(
      context, warp_tasks(tiles, CountChangesKernel{changes, counts}),
      Scan{tiles, ItemAt<uint32_t, int64_t>{counts}, Sum{},
           StoreAndReportEdges{running, tiles - 1, unusual, mailbox.place()}, int64_t{0}});
  const EncodeReport report = mailbox.wait();
  for_each_warp(context, tiles + pixels.count + 1,
                EmitEdgesKernel{
                    changes, static_cast<int>(tiles), static_cast<uint32_t>(pixels.height),
                    static_cast<uint32_t>(pixels.width), running, allocate(report.edges), offsets});
  return report.unusual != 0;
}

}  // namespace rle::cuda
