// Runs a generator with a thread for each strip of columns. See Note [Generators] in
// core/coco/generators.h.
#include "cuda/coco/kernels.h"
#include "cuda/launch.h"

namespace rle::cuda {
namespace {

// Takes the edges of one strip: counts them, and writes them if it has a place for that.
class StripSink {
 public:
  RLE_DEVICE StripSink(coco::Range kept, uint32_t* edges, int64_t room)
      : kept_(kept), edges_(edges), room_(room) {}

  // An edge is held back until it is clear that the next does not cancel it.
  RLE_DEVICE void toggle(int64_t edge) {
    const int64_t held = held_;
    held_ = edge == held ? -1 : edge;
    if (edge == held || held < kept_.begin || held >= kept_.end) return;
    if (count_ < room_) edges_[count_] = static_cast<uint32_t>(held);
    ++count_;
  }

  RLE_DEVICE void add(int64_t begin, int64_t end) {
    toggle(begin);
    toggle(end);
  }

  RLE_DEVICE void append_if(bool wanted, uint32_t edge) {
    if (wanted) toggle(edge);
  }

  RLE_DEVICE void copy(const uint32_t* edges, int64_t count) {
    RLE_NO_UNROLL
    for (int64_t index = 0; index < count; ++index) toggle(edges[index]);
  }

  RLE_DEVICE int64_t finish() {
    toggle(kInt64Max);
    return count_;
  }

 private:
  coco::Range kept_;
  uint32_t* edges_;
  int64_t room_;
  int64_t held_ = -1;
  int64_t count_ = 0;
};

// Without `running` it counts the edges of each strip, and with it writes them.
template <class Generator>
struct GenerateKernel {
  static constexpr int kResidentThreads = tuning::resident_threads(false, 255);

  Generator generator;
  coco::Sizes sizes;
  int64_t strips;  // Of each mask.
  int64_t* counts;
  const int64_t* running;
  uint32_t* edges;
  int64_t* offsets;

  RLE_DEVICE void operator()(int64_t index) const {
    const int64_t mask = index / strips;
    const int64_t strip = index - mask * strips;
    const bool writes = running != nullptr;
    const int64_t room = writes ? counts[index] : 0;
    if (writes && index == 0) offsets[0] = 0;
    if (writes && strip == strips - 1) offsets[mask + 1] = running[index];
    if (writes && room == 0) return;

    const coco::Size size = sizes[mask];
    const int64_t begin = size.width * strip / strips;
    const int64_t end = size.width * (strip + 1) / strips;
    // The column before tells whether a run begins with the strip, or ends there.
    StripSink sink({begin * size.height, end * size.height + (end == size.width ? 1 : 0)},
                   writes ? edges + running[index] - room : nullptr, room);
    if (begin < end && size.height > 0)
      generator(mask, size, {greater<int64_t>(begin - 1, 0), end}, sink);
    const int64_t count = sink.finish();
    if (!writes) counts[index] = count;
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
  // Enough strips to fill the device, unless their counts would outweigh the edges.
  const int64_t wanted = lesser(on_all_multiprocessors(2048), greater<int64_t>(task.edges, 4096));
  const int64_t widest =
      task.sizes.each != nullptr ? 512 : greater<int64_t>(task.sizes.common.width / 2, 1);
  const int64_t strips = lesser(ceil_div(wanted, task.count), widest);
  const int64_t tasks = task.count * strips;
  const Mailbox<int64_t> total(context, true);
  auto* counts = scratch<int64_t>(context, tasks);
  auto* running = scratch<int64_t>(context, tasks);
  const auto run = [&]<class Generator>(const Generator& generator) {
    GenerateKernel<Generator> kernel{generator, task.sizes, strips, counts,
                                     nullptr,   nullptr,    offsets};
    for_each_index(context, tasks, kernel);
    inclusive_scan(context, tasks, ItemAt<int64_t>{counts}, Sum{},
                   StoreAndReportTotal{running, tasks - 1, total.place()});
    kernel.running = running;
    kernel.edges = allocate(total.wait());
    for_each_index(context, tasks, kernel);
  };
  std::visit(run, task.generator);
}

}  // namespace rle::cuda
