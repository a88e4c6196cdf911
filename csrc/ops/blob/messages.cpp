// The operators that write and open the messages of rle.sync. See core/blob/message.h.
#include <array>
#include <numeric>
#include <tuple>

#include "ops/blob/sources.h"

namespace rle::ops {
namespace {

// Blobs at level 1 in one tensor, after `lead` bytes that are left to the caller. A row of `table`,
// on the CPU, gets each blob's bytes and the elements that it changes.
class Joiner {
 public:
  Joiner(Call& call, int64_t lead, int64_t* table) : call_(call), lead_(lead), table_(table) {
    if (lead < 0 || lead % 8 != 0) refuse("lead must be a multiple of 8 from 0 on, but got ", lead);
  }

  std::vector<char*> allocate(std::span<const int64_t> sizes) {
    joined = call_.empty(std::accumulate(sizes.begin(), sizes.end(), lead_, saturating_add),
                         Dtype::kUInt8);
    char* next = data_of<char>(joined) + lead_;
    std::vector<char*> places;
    for (const int64_t size : sizes) {
      table_[2 * places.size()] = size;
      places.push_back(std::exchange(next, next + size));
    }
    return places;
  }

  void set_changed(size_t item, int64_t count) const { table_[2 * item + 1] = count; }

  Tensor joined;

 private:
  Call& call_;
  int64_t lead_;
  int64_t* table_;
};

// Whole tensors, which _patch takes as it takes deltas. Waits once.
std::tuple<Tensor, Tensor> write_keyframe(Tensors news, int64_t lead) {
  if (news.empty()) refuse("new must hold a tensor or more");
  Call call(news[0], "new");
  Tensors none;
  const Sources sources(call, news, none);
  const Tensor table = empty_on({DeviceKind::kCpu, -1}, Shape{std::ssize(news), 2}, Dtype::kInt64);
  Joiner joiner(call, lead, data_of<int64_t>(table));
  blob::write_raw_tensors(call.backend().blobs, call, sources.all,
                          {true, 1, std::bind_front(&Joiner::allocate, &joiner)});
  for (size_t item = 0; item < news.size(); ++item) joiner.set_changed(item, news[item].numel());
  return {joiner.joined, table};
}

// Makes `tensor` a view of all of `source`.
void set_to(const Tensor& tensor, const Tensor& source) {
  std::array<StableIValue, 2> stack{torch::stable::detail::from(tensor),
                                    torch::stable::detail::from(source)};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::set_", "source_Tensor", stack.data(), TORCH_ABI_VERSION));
  torch::stable::detail::to<Tensor>(stack[0]);
}

// Writes deltas, and then makes `olds` equal to `news`. An interrupt just after the call would lose
// a result, and with it the only record of the old values. So the results go to the arguments, and
// `applied` is set at the end. Waits twice.
void write_step(Tensors news, Tensors olds, int64_t lead, const Tensor& joined, const Tensor& table,
                const Tensor& applied) {
  if (news.empty()) refuse("new must hold a tensor or more");
  require_as_many(olds, "old", news, "new");
  char* flag = flag_in(applied);
  const Shape shape{std::ssize(news), 2};
  if (!table.is_cpu() || dtype_of(table, "table") != Dtype::kInt64 || !table.is_contiguous() ||
      !std::ranges::equal(shape_of(table), shape)) {
    refuse("table must be contiguous int64 of shape ", shape_text(shape), " on the CPU");
  }
  auto* rows = reinterpret_cast<int64_t*>(Call(table, "table").write(table, "table"));
  Call call(news[0], "new");
  call.write(joined, "joined");
  if (dtype_of(joined, "joined") != Dtype::kUInt8) refuse("joined must be uint8");
  const Sources sources(call, news, olds, Dense::Access::kWrite);
  Joiner joiner(call, lead, rows);
  const auto allocate = [&](std::span<const int64_t> sizes) {
    std::vector<char*> places = joiner.allocate(sizes);
    set_to(joined, joiner.joined);
    return places;
  };
  const std::vector<int64_t> changed = blob::write_tensors(call.backend().blobs, call, sources.all,
                                                           {true, 1, allocate, /*refreshes=*/true});
  for (size_t item = 0; item < changed.size(); ++item) joiner.set_changed(item, changed[item]);
  *flag = 1;
}

blob::Message message_in(const Call& call, Tensor& data) {
  const blob::Snippet bytes = bytes_of_blob(call, data);
  if (bytes.stride != 1 || reinterpret_cast<uintptr_t>(bytes.data) % 8 != 0 ||
      bytes.size < 8 * int64_t{blob::Message::kSizesAt}) {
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
  library.def("_write_keyframe(Tensor[] news, int lead) -> (Tensor joined, Tensor table)");
  library.def(
      "_write_step(Tensor[] news, Tensor(a!)[] olds, int lead, Tensor(b!) joined, "
      "Tensor(c!) table, Tensor(d!) applied) -> ()");
  library.def("_seal_message(Tensor(a!) message, Tensor head) -> ()");
  library.def("_open_message(Tensor message, int head_words, int blobs) -> Tensor");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_write_keyframe", RLE_BOX(&write_keyframe));
  library.impl("_write_step", RLE_BOX(&write_step));
  library.impl("_seal_message", RLE_BOX(&seal_message));
  library.impl("_open_message", RLE_BOX(&open_message));
}

}  // namespace rle::ops
