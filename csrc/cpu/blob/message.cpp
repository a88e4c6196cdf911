// Messages. See core/blob/message.h.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "cpu/blob/kernels.h"
#include "cpu/parallel.h"

namespace rle::cpu {
namespace {

uint64_t sum_of_words(Context& context, const blob::Message& message) {
  const uint64_t* words = message.words + blob::Message::kSumAt + 1;
  const int64_t count = message.size - blob::Message::kSumAt - 1;
  std::atomic<uint64_t> sum = 0;
  parallel_for(context, count, parts_for(context, count, sizeof(uint64_t)),
               [&](int /*part*/, int64_t begin, int64_t end) {
                 sum += std::accumulate(words + begin, words + end, uint64_t{0});
               });
  return sum;
}

}  // namespace

void CpuBlobKernels::seal_message(Context& context, const blob::Message& message,
                                  std::span<const char> host_head) const {
  std::memcpy(message.words, host_head.data(), host_head.size());
  message.words[blob::Message::kSumAt] = sum_of_words(context, message);
}

void CpuBlobKernels::fetch_message(Context& context, blob::MessageReader reader,
                                   std::span<uint64_t> host) const {
  reader.out = host.data();
  host[0] = sum_of_words(context, reader.message);
  std::copy_n(reader.message.words, reader.head_words, reader.out + 1);
  uint64_t through = 0;
  for (int64_t blob = 0; blob < reader.blobs; ++blob)
    reader.gather(blob, through += reader.words_of(blob));
}

}  // namespace rle::cpu
