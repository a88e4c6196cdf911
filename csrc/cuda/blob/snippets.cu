// Small transfers between host and device.
#include <algorithm>
#include <array>

#include "cuda/blob/kernels.h"
#include "cuda/launch.h"

namespace rle::cuda {
namespace {

// A small table travels as part of a kernel's argument, which spares a copy.
template <class T, int kMost>
struct SmallTable {
  const T* uploaded = nullptr;
  T few[kMost]{};

  static SmallTable of(Context& context, std::span<const T> host) {
    SmallTable table;
    if (host.size() > kMost) {
      table.uploaded = upload(context, host.data(), std::ssize(host));
    } else {
      std::ranges::copy(host, table.few);
    }
    return table;
  }

  RLE_DEVICE T operator[](int64_t index) const {
    return uploaded != nullptr ? uploaded[index] : few[index];
  }
};

using Snippets = SmallTable<blob::Snippet, 8>;

// In both kernels a block takes a snippet.

struct FetchSnippetKernel {
  using Shared = NoShared;
  Snippets snippets;
  char* buffer;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t index) const {
    const blob::Snippet snippet = snippets[index];
    RLE_NO_UNROLL
    for (int64_t byte = thread_index(); byte < snippet.size; byte += kBlockThreads)
      buffer[snippet.host_offset + byte] = snippet.data[byte * snippet.stride];
  }
};

struct StoreSnippetKernel {
  using Shared = NoShared;
  using Bytes = SmallTable<char, 3072>;
  Snippets snippets;
  Bytes bytes;

  RLE_DEVICE void operator()(Shared& /*shared*/, int64_t index) const {
    const blob::Snippet snippet = snippets[index];
    RLE_NO_UNROLL
    for (int64_t byte = thread_index(); byte < snippet.size; byte += kBlockThreads)
      snippet.data[byte * snippet.stride] = bytes[snippet.host_offset + byte];
  }
};

}  // namespace

void CudaBlobKernels::together(Context& context, int64_t items,
                               const std::function<void()>& body) const {
  constexpr int64_t kTableBytes = 2048;  // For each item, unless it has strides.
  Queue::of(context).together(items * kTableBytes, body);
}

void* CudaBlobKernels::zeroed_scratch(Context& context, int64_t bytes) const {
  constexpr int64_t kMostUploaded = 256 << 10;
  if (bytes <= kMostUploaded) return Queue::of(context).add_table(nullptr, bytes);
  char* memory = scratch<char>(context, bytes);
  fill_bytes(context, memory, 0, bytes);
  return memory;
}

void CudaBlobKernels::fetch(Context& context, std::span<const blob::Snippet> snippets,
                            std::span<char> host) const {
  const int64_t bytes = std::ssize(host);
  if (snippets.size() == 1 && snippets[0].stride == 1 && snippets[0].size == bytes)
    return wait_and_copy_to_host(context, host.data(), snippets[0].data, bytes);

  using Letter = std::array<char, kMailboxBytes>;
  const Mailbox<Letter> mailbox(context, bytes <= kMailboxBytes);
  auto* buffer = mailbox.place() != nullptr ? reinterpret_cast<char*>(mailbox.place())
                                            : static_cast<char*>(zeroed_scratch(context, bytes));
  for_each_tile(context, std::ssize(snippets),
                FetchSnippetKernel{Snippets::of(context, snippets), buffer});
  if (mailbox.place() == nullptr) return wait_and_copy_to_host(context, host.data(), buffer, bytes);
  const Letter letter = mailbox.wait();
  for (const blob::Snippet& snippet : snippets)
    std::copy_n(letter.data() + snippet.host_offset, snippet.size,
                host.data() + snippet.host_offset);
}

void CudaBlobKernels::store(Context& context, std::span<const blob::Snippet> snippets,
                            std::span<const char> host) const {
  for_each_tile(context, std::ssize(snippets),
                StoreSnippetKernel{Snippets::of(context, snippets),
                                   StoreSnippetKernel::Bytes::of(context, host)});
}

}  // namespace rle::cuda
