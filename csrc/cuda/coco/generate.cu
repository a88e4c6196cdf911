// Runs a generator with a thread for each strip of columns. See Note [Generators] in
// core/coco/generators.h.
//
// A run that goes on from one strip into the next ends and begins at their border. Those two edges
// cancel, which the later strip notes as `joins`.
#include "cuda/coco/kernels.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

// The first launch keeps so many edges of each strip. Only a strip with more is generated twice.
constexpr int kKeptEdges = 6;

// A warp's first lane repeats the strip before its own, to tell how that ends.
constexpr int kWarpStrips = kWarpThreads - 1;

// Counts the edges of one strip, and writes those from number `first` to `end`.
class StripSink {
 public:
  RLE_DEVICE StripSink(coco::Range pixels, uint32_t* edges, int64_t first, int64_t end)
      : pixels_(pixels), edges_(edges), first_(first), end_(end) {}

  // An edge is held back until it is clear that the next does not cancel it.
  RLE_DEVICE void toggle(int64_t edge) {
    const int64_t held = held_;
    held_ = edge == held ? -1 : edge;
    if (edge == held || held < pixels_.begin || held > pixels_.end) return;
    if (count >= first_ && count < end_) edges_[count - first_] = static_cast<uint32_t>(held);
    begins_inside |= count == 0 && held == pixels_.begin;
    ends_inside = held == pixels_.end;
    ++count;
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

  RLE_DEVICE void finish() { toggle(kInt64Max); }

  int64_t count = 0;
  bool begins_inside = false;
  bool ends_inside = false;

 private:
  coco::Range pixels_;
  uint32_t* edges_;
  int64_t first_;
  int64_t end_;
  int64_t held_ = -1;
};

struct Strip {
  int64_t count;  // Of its own edges, with those that cancel.
  uint32_t joins;
  uint32_t kept[kKeptEdges];
};

// Without `offsets` it counts the edges of each strip, and with them it writes the edges.
template <class Generator>
struct GenerateKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::resident_threads(false, 255);

  Generator generator;
  coco::Sizes sizes;
  int64_t per_mask;
  int64_t total;  // Of the strips.
  Strip* strips;
  int64_t* warp_counts;
  const int64_t* running;
  uint32_t* edges = nullptr;
  int64_t* offsets = nullptr;

  RLE_DEVICE void operator()(Shared& /*shared*/, int warp) const {
    const int64_t index = int64_t{warp} * kWarpStrips + lane_index() - 1;
    const bool is_own = lane_index() > 0 && index < total;
    const int64_t mask = greater<int64_t>(index, 0) / per_mask;
    const int64_t strip = index - mask * per_mask;
    Strip* own = strips + (is_own ? index : 0);

    // Which of the strip's edges go where.
    uint32_t* place = own->kept;
    int64_t first = 0;
    int64_t end = is_own ? kKeptEdges : 0;
    bool generates = index >= 0 && index < total;
    if (offsets != nullptr) {
      const int64_t count = is_own ? own->count : 0;
      first = is_own ? own->joins : 0;
      end = count - (is_own && index + 1 < total ? own[1].joins : 0);
      const int64_t through =
          (warp > 0 ? running[warp - 1] : 0) + warp_inclusive_scan(count - 2 * first, Sum{});
      place = edges + (through - count + first);
      if (index == 0) offsets[0] = 0;
      if (is_own && strip == per_mask - 1) offsets[mask + 1] = through;
      generates = count > kKeptEdges;
      RLE_UNROLL
      for (int edge = 0; edge < kKeptEdges; ++edge) {
        if (!generates && edge >= first && edge < end) place[edge - first] = own->kept[edge];
      }
    }

    const coco::Size size = generates ? sizes[mask] : coco::Size{};
    // A mask with few columns leaves its last strips empty, so that neighbours always touch.
    const int64_t used = clamped<int64_t>(size.width, 1, per_mask);
    const coco::Range columns{size.width * strip / used, size.width * (strip + 1) / used};
    StripSink sink({columns.begin * size.height, columns.end * size.height}, place, first, end);
    if (strip < used && !columns.empty() && size.height > 0) {
      generator(mask, size, columns, sink);
      sink.finish();
    }
    if (offsets != nullptr) return;

    const bool follows_run = (ballot(sink.ends_inside) << 1 >> lane_index() & 1) != 0;
    const uint32_t joins = strip > 0 && follows_run && sink.begins_inside ? 1 : 0;
    if (is_own) {
      own->count = sink.count;
      own->joins = joins;
    }
    const int64_t count = warp_reduce(is_own ? sink.count - 2 * int64_t{joins} : 0, Sum{});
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
  const int64_t wanted =
      lesser(on_all_multiprocessors(1024), greater<int64_t>(task.edges, 1 << 15));
  const int64_t widest =
      task.sizes.each != nullptr ? 512 : greater<int64_t>(task.sizes.common.width, 1);
  const int64_t per_mask = lesser(ceil_div(wanted, task.count), widest);
  const int64_t strips = task.count * per_mask;
  const int64_t warps = ceil_div(strips, kWarpStrips);
  const Mailbox<int64_t> total(context, true);
  auto* counts = scratch<int64_t>(context, warps);
  auto* running = scratch<int64_t>(context, warps);
  const Scan scan{warps, ItemAt<int64_t>{counts}, Sum{},
                  StoreAndReportTotal{running, warps - 1, total.place()}, int64_t{0}};
  const auto run = [&]<class Generator>(const Generator& generator) {
    auto work = warp_tasks(
        warps, GenerateKernel<Generator>{generator, task.sizes, per_mask, strips,
                                         scratch<Strip>(context, strips), counts, running});
    launch_and_scan(context, work, scan);
    work.kernel.edges = allocate(total.wait());
    work.kernel.offsets = offsets;
    launch_without_scan<decltype(scan)>(context, work);
  };
  std::visit(run, task.generator);
}

}  // namespace rle::cuda
