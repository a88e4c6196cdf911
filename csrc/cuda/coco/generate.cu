// Runs a generator with a thread for each strip of columns. See Note [Generators] in
// core/coco/generators.h.
//
// A run that goes on from one strip into the next ends and begins at their border. Those two edges
// cancel, and the later strip is said to join the earlier.
//
// The second launch takes the number of edges and the joins from what the first one stored. It
// makes each strip's edges fit that number and those joins, so masks stay valid even if the input
// has changed in between.
#include "cuda/coco/kernels.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

// The first launch keeps this many edges of each strip. Only a strip with more is generated twice.
constexpr int kKeptEdges = 6;

struct Strip {
  uint32_t runs;
  uint16_t begins_inside;  // Its first edge lies on its border with an earlier strip of the mask.
  uint16_t ends_inside;
  uint32_t kept[kKeptEdges];

  RLE_DEVICE int joins(const Strip& before) const { return begins_inside & before.ends_inside; }
};

// Counts the edges of one strip, and writes the edges with indices from `first` to `end`. The edges
// rise, and lie from `low` to `high`.
class StripSink {
 public:
  // If `wanted` is not 0, the sink makes exactly that many edges, for which there must be room.
  RLE_DEVICE StripSink(int64_t low, int64_t high, int64_t wanted, uint32_t* edges, int64_t first,
                       int64_t end)
      : last(low - 1), high_(high), wanted_(wanted), edges_(edges), first_(first), end_(end) {}

  // An edge is held back until it is clear that the next does not cancel it.
  RLE_DEVICE void toggle(int64_t edge) {
    const int64_t pending = pending_;
    pending_ = edge == pending ? -1 : edge;
    if (edge != pending && pending > last && pending <= high_) put(pending);
  }

  RLE_DEVICE void add(int64_t begin, int64_t end) {
    toggle(begin);
    toggle(end);
  }

  RLE_DEVICE void append_if(bool wanted, uint32_t edge) {
    if (wanted) toggle(edge);
  }

  RLE_DEVICE void copy(const uint32_t* edges, int64_t size) {
    RLE_NO_UNROLL
    for (int64_t index = 0; index < size; ++index) toggle(edges[index]);
  }

  RLE_DEVICE void finish() {
    toggle(kInt64Max);
    RLE_NO_UNROLL
    while (count < wanted_) put(high_);
  }

  int64_t count = 0;
  int64_t earliest = -1;
  int64_t last;

 private:
  RLE_DEVICE void put(int64_t edge) {
    last = min_of(edge, high_ - max_of<int64_t>(wanted_ - count - 1, 0));
    if (count >= first_ && count < end_) edges_[count - first_] = static_cast<uint32_t>(last);
    if (count++ == 0) earliest = last;
  }

  int64_t high_;
  int64_t wanted_;
  uint32_t* edges_;
  int64_t first_;
  int64_t end_;
  int64_t pending_ = -1;
};

// The source of the scan: the edges of a warp's strips, less the two that cancel if its first strip
// joins the one before.
struct EdgesOfWarp {
  const int64_t* counts;
  const Strip* strips;

  RLE_DEVICE int64_t operator()(int64_t warp) const {
    const Strip* first = strips + warp * kWarpThreads;
    return counts[warp] - (warp > 0 ? 2 * first->joins(first[-1]) : 0);
  }
};

// Counts the edges of each strip if `offsets` is null, and otherwise writes the edges.
template <class Generator>
struct GenerateKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 255);

  Generator generator;
  coco::Sizes sizes;
  int64_t per_mask;
  int64_t total;  // The number of strips.
  Strip* strips;
  int64_t* warp_counts;
  const int64_t* running;
  uint32_t* edges = nullptr;
  int64_t* offsets = nullptr;

  RLE_DEVICE void operator()(Shared& /*shared*/, int warp) const {
    const int64_t index = int64_t{warp} * kWarpThreads + lane_index();
    const bool exists = index < total;
    const int64_t mask = index / per_mask;
    const int64_t strip = index - mask * per_mask;
    Strip* stored = strips + (exists ? index : 0);

    // Which of the strip's edges go where.
    uint32_t* place = stored->kept;
    int64_t first = 0;
    int64_t end = kKeptEdges;
    int64_t wanted = 0;
    bool generates = exists;
    if (offsets != nullptr) {
      wanted = exists ? 2 * int64_t{stored->runs} : 0;
      first = exists && index > 0 ? stored->joins(stored[-1]) : 0;
      end = wanted - (index + 1 < total ? stored[1].joins(*stored) : 0);
      const int64_t through =
          (warp > 0 ? running[warp - 1] : 0) + warp_inclusive_scan(wanted - 2 * first, Sum{});
      place = edges + (through - wanted + first);
      if (index == 0) offsets[0] = 0;
      if (exists && strip == per_mask - 1) offsets[mask + 1] = through;
      generates = wanted > kKeptEdges;
      RLE_UNROLL
      for (int edge = 0; edge < kKeptEdges; ++edge) {
        if (!generates && edge >= first && edge < end) place[edge - first] = stored->kept[edge];
      }
      if (!generates) return;
    }

    const coco::Size size = generates ? sizes[mask] : coco::Size{};
    // A mask with few columns leaves its last strips empty, so that neighbours always touch.
    const int64_t used = clamped<int64_t>(size.width, 1, per_mask);
    const coco::Range columns{size.width * strip / used, size.width * (strip + 1) / used};
    const int64_t low = columns.begin * size.height;
    const int64_t high = columns.end * size.height;
    const bool avoids_low = wanted > 0 && strip > 0 && stored->begins_inside == 0;
    const bool avoids_high = wanted > 0 && stored->ends_inside == 0;
    StripSink sink(avoids_low ? low + 1 : low, avoids_high ? high - 1 : high, wanted, place, first,
                   end);
    if (strip < used && !columns.empty() && size.height > 0) {
      generator(mask, size, columns, sink);
      sink.finish();
    }
    if (offsets != nullptr) return;

    const int64_t runs = sink.count / 2;
    const bool begins_inside = runs > 0 && strip > 0 && sink.earliest == low;
    const bool ends_inside = runs > 0 && sink.count % 2 == 0 && sink.last == high;
    if (exists) {
      stored->runs = static_cast<uint32_t>(runs);
      stored->begins_inside = begins_inside ? 1 : 0;
      stored->ends_inside = ends_inside ? 1 : 0;
    }
    const bool follows_run = (ballot(ends_inside) << 1 >> lane_index() & 1) != 0;
    const int64_t count = warp_reduce(2 * (runs - (follows_run && begins_inside ? 1 : 0)), Sum{});
    if (lane_index() == 0) warp_counts[warp] = count;
  }
};

}  // namespace

void CudaCocoKernels::generate(Context& context, const coco::Generation& task, int64_t* offsets,
                               const coco::AllocateEdges& allocate) const {
  if (task.count == 0) {
    fill_bytes(context, offsets, 0, sizeof(int64_t));
    allocate(0);
    return;
  }
  // Enough strips to fill the device, unless they would far outweigh the edges.
  const int64_t wanted = min_of(on_all_multiprocessors(1024), max_of<int64_t>(task.edges, 1 << 15));
  const int64_t widest =
      task.sizes.each != nullptr ? 512 : max_of<int64_t>(task.sizes.common.width, 1);
  const int64_t per_mask = min_of(ceil_div(wanted, task.count), widest);
  const int64_t strips = task.count * per_mask;
  const int64_t warps = ceil_div(strips, kWarpThreads);
  const Mailbox<int64_t> total(context, true);
  auto* counts = scratch<int64_t>(context, warps);
  auto* running = scratch<int64_t>(context, warps);
  auto* stored = scratch<Strip>(context, strips);
  const Scan scan{warps, EdgesOfWarp{counts, stored}, Sum{},
                  StoreAndReportTotal{running, warps - 1, total.place()}, int64_t{0}};
  const auto run = [&]<class Generator>(const Generator& generator) {
    auto work = warp_tasks(warps, GenerateKernel<Generator>{generator, task.sizes, per_mask, strips,
                                                            stored, counts, running});
    launch_and_scan(context, work, scan);
    work.kernel.edges = allocate(total.wait());
    work.kernel.offsets = offsets;
    launch_without_scan<decltype(scan)>(context, work);
  };
  std::visit(run, task.generator);
}

}  // namespace rle::cuda
