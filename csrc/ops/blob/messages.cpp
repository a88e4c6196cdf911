// The operators that write and open the messages of rle.sync. See core/blob/message.h.
#include <numeric>
#include <tuple>

#include "ops/blob/sources.h"

namespace rle::ops {
namespace {

// Returns blobs at level 1 in one tensor, after `lead` bytes of zeros for the caller, and a
// table on the CPU with each blob's bytes and changed elements. The blobs are deltas, which takes
// two waits. Without `olds` they are whole tensors, which takes one.
std::tuple<Tensor, Tensor> write_message(Tensors tensors, Tensors olds, int64_t lead) {
  if (tensors.empty()) refuse("new must hold a tensor or more");
  if (!olds.empty()) require_as_many(olds, "old", tensors, "new");
  if (lead < 0 || lead % 8 != 0) refuse("lead must be a multiple of 8 from 0 on, but got ", lead);
  Call call(tensors[0], "new");
  const Sources sources(call, tensors, olds);
  Tensor joined;
  const Tensor table =
      empty_on({DeviceKind::kCpu, -1}, Shape{std::ssize(tensors), 2}, Dtype::kInt64);
  auto* rows = data_of<int64_t>(table);
  const auto allocate = [&](std::span<const int64_t> sizes) {
    joined = call.empty(std::accumulate(sizes.begin(), sizes.end(), lead, saturating_add),
                        Dtype::kUInt8);
    call.backend().maps.fill(call, data_of<char>(joined), 0, lead);
    char* next = data_of<char>(joined) + lead;
    std::vector<char*> places;
    for (const int64_t size : sizes) {
      rows[2 * places.size()] = size;
      places.push_back(std::exchange(next, next + size));
    }
    return places;
  };
  std::vector<int64_t> changed;
  if (olds.empty()) {
    blob::write_raw_tensors(call.backend().blobs, call, sources.all, {true, 1, allocate});
    for (const Tensor& tensor : tensors) changed.push_back(tensor.numel());
  } else {
    changed = blob::write_tensors(call.backend().blobs, call, sources.all, {true, 1, allocate});
  }
  for (size_t item = 0; item < changed.size(); ++item) rows[2 * item + 1] = changed[item];
  return {joined, table};
}

blob::Message message_in(const Call& call, Tensor& data) {
  const blob::Snippet bytes = bytes_of_blob(call, data);
  if (!bytes.is_word_aligned() || bytes.size < 8 * int64_t{blob::Message::kSizesAt}) {
    refuse("message must be contiguous, aligned to 8 bytes, and as long as its fixed fields");
  }
  return {reinterpret_cast<uint64_t*>(bytes.data), bytes.size / 8};
}

// `head` is on the CPU, and has 0 for the sum of words. Never waits.
void seal_message(Tensor data, Tensor head) {
  Call call(data, "message");
  call.write(data, "message");
  const blob::Message message = message_in(call, data);
  if (!head.is_cpu()) refuse("head must be on the CPU");
  const blob::Snippet bytes = bytes_of_blob(Call(head, "head"), head);
  if (bytes.stride != 1 || bytes.size < 8 * int64_t{blob::Message::kSizesAt} ||
      bytes.size > 8 * message.size) {
    refuse("head must be contiguous, hold the fixed fields, and fit the message");
  }
  call.backend().blobs.seal_message(call, message, {bytes.data, static_cast<size_t>(bytes.size)});
}

// What a MessageReader gathers, on the CPU. Waits once.
Tensor open_message(Tensor data, int64_t head_words, int64_t blobs) {
  Call call(data, "message");
  const blob::Message message = message_in(call, data);
  if (head_words < 0 || head_words > message.size || blobs < 0 || blobs > message.size) {
    refuse("head_words and blobs must be from 0 to the message's ", message.size, " words");
  }
  const blob::MessageReader reader{message, head_words, blobs};
  Tensor found = empty_on({DeviceKind::kCpu, -1}, Shape{reader.size()}, Dtype::kInt64);
  call.backend().blobs.fetch_message(
      call, reader, {data_of<uint64_t>(found), static_cast<size_t>(reader.size())});
  return found;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def(
      "_write_message(Tensor[] tensors, Tensor[] olds, int lead) -> (Tensor joined, Tensor table)");
  library.def("_seal_message(Tensor(a!) message, Tensor head) -> ()");
  library.def("_open_message(Tensor message, int head_words, int blobs) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_write_message", RLE_BOX(&write_message));
  library.impl("_seal_message", RLE_BOX(&seal_message));
  library.impl("_open_message", RLE_BOX(&open_message));
}

}  // namespace rle::ops
