// Messages. See core/blob/message.h.
#include "cuda/blob/kernels.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

// A warp adds a tile of words to the sum, and copies those among the first `copied`.
struct SumWordsKernel {
  using Shared = NoShared;
  static constexpr int kResidentThreads = tuning::kResidentStridedThreads;
  static constexpr int kLoads = 16;
  static constexpr int kTileSize = kLoads * kWarpThreads;

  blob::Message message;
  uint64_t* sum;
  uint64_t* copy;
  int64_t copied;

  RLE_DEVICE void operator()(Shared& /*shared*/, int tile) const {
    const int64_t first = int64_t{tile} * kTileSize + lane_index();
    uint64_t own = 0;
    RLE_UNROLL
    for (int64_t load = 0; load < kLoads; ++load) {
      const int64_t word = first + load * kWarpThreads;
      own += word > blob::Message::kSumAt && word < message.size ? message.words[word] : 0;
    }
    own = warp_reduce(own, Sum{});
    if (lane_index() == 0) atomic_add(sum, own);
    RLE_NO_UNROLL
    for (int64_t word = first; word < min_of(first + kTileSize, copied); word += kWarpThreads)
      copy[word] = message.words[word];
  }

  void run(Context& context) const {
    for_each_warp(context, ceil_div(message.size, kTileSize), *this);
  }
};

// The source and the sink of the scan of the blobs' sizes.
struct HeadsScan {
  blob::MessageReader reader;

  RLE_DEVICE uint64_t operator()(int64_t blob) const { return reader.words_of(blob); }
  RLE_DEVICE void operator()(int64_t blob, uint64_t through) const { reader.gather(blob, through); }
};

}  // namespace

void CudaBlobKernels::seal_message(Context& context, const blob::Message& message,
                                   std::span<const char> host_head) const {
  const blob::Snippet head{reinterpret_cast<char*>(message.words), std::ssize(host_head)};
  store(context, {&head, 1}, host_head);
  SumWordsKernel{message, message.words + blob::Message::kSumAt, nullptr, 0}.run(context);
}

void CudaBlobKernels::fetch_message(Context& context, blob::MessageReader reader,
                                    std::span<uint64_t> host) const {
  reader.out = scratch<uint64_t>(context, reader.size());
  fill_bytes(context, reader.out, 0, sizeof(uint64_t));
  SumWordsKernel{reader.message, reader.out, reader.out + 1, reader.head_words}.run(context);
  const HeadsScan scan{reader};
  run_scan(context, Scan{reader.blobs, scan, Sum{}, scan, uint64_t{0}});
  wait_and_copy_to_host(context, host.data(), reader.out, static_cast<int64_t>(host.size_bytes()));
}

}  // namespace rle::cuda
