// The operators that make, check and apply deltas, for a whole state dict at once.
#include <algorithm>
#include <cstring>
#include <list>

#include "core/errors.h"
#include "core/overlap.h"
#include "ops/blob/sources.h"

namespace rle::ops {
namespace {

constexpr int64_t kHeadBytes = sizeof(blob::Head);

// Waits once, and twice at level 1.
Tensors diff(Tensors tensors, Tensors olds, int64_t level) {
  require_as_many(olds, "old", tensors, "new");
  if (tensors.empty()) return {};
  Call call(tensors[0], "new");
  Tensors blobs;
  blob::write_tensors(call.backend().blobs, call, Sources(call, tensors, olds).all,
                      into_new_tensors(call, true, level, blobs));
  return blobs;
}

// A row on the CPU for each of one or more blobs of one device. Waits once.
Tensor blob_heads(Tensors blobs) {
  if (blobs.empty()) refuse("blobs must hold a tensor or more");
  Call call(blobs[0], "blob");
  std::vector<blob::Snippet> bytes;
  for (Tensor& blob : blobs) bytes.push_back(bytes_of_blob(call, blob));
  const std::vector<blob::Head> heads = blob::fetch_heads(call.backend().blobs, call, bytes);
  Tensor rows =
      empty_on({DeviceKind::kCpu, -1}, Shape{std::ssize(heads), kHeadBytes}, Dtype::kUInt8);
  std::memcpy(rows.mutable_data_ptr(), heads.data(), heads.size() * kHeadBytes);
  return rows;
}

// The deltas for the tensors of one device.
struct Patch {
  explicit Patch(const Tensor& first)
      : call(first, "the tensor"), reader(call.backend().blobs, call) {}

  void add(size_t item, Tensor& old, Tensor& bytes, const blob::Head& head) {
    items.push_back(item);
    const Dense& base = tensors.emplace_back(call, std::span(&old, 1), Grouping::kSingle,
                                             "the tensor", Dense::Access::kWrite);
    operands.push_back(&base.operand());
    const blob::Header& header = open_blob(call, reader, bytes, &head);
    if (header.kind != blob::Kind::kDelta)
      refuse("blob must come from rle.diff_state_dict, but comes from rle.compress");
    if (header.dtype != base.dtype() || !std::ranges::equal(header.shape, shape_of(old))) {
      refuse("the delta is for ", name_of(header.dtype), " of shape ", shape_text(header.shape),
             ", but the tensor is ", name_of(base.dtype()), " of shape ",
             shape_text(shape_of(old)));
    }
    if (overlap({base.operand().data, base.operand().layout, width_of(base.dtype())},
                {bytes.const_data_ptr(), layout_of(bytes), 1})) {
      refuse("the tensor must not overlap its delta in memory");
    }
  }

  void check() {
    try {
      reader.check(operands);
    } catch (const std::invalid_argument& error) {
      refuse_item(items[reader.last_checked()], error);
    }
  }

  Call call;
  blob::Reader reader;
  std::vector<size_t> items;  // The index of each tensor among those of all devices.
  std::deque<Dense> tensors;
  std::vector<const Operand*> operands;
};

// A Patch for each device.
class Patches {
 public:
  // `heads` has the rows that _blob_heads gave.
  Patches(Tensors& olds, Tensors& blobs, Tensor& heads) : Patches() {
    require_as_many(blobs, "blobs", olds, "olds");
    const Shape shape{std::ssize(blobs), kHeadBytes};
    if (!heads.is_cpu() || dtype_of(heads, "heads") != Dtype::kUInt8 || !heads.is_contiguous() ||
        !std::ranges::equal(shape_of(heads), shape)) {
      refuse("heads must be contiguous uint8 of shape ", shape_text(shape), " on the CPU");
    }
    const char* rows = Call(heads, "heads").read(heads, "heads");
    for (size_t item = 0; item < olds.size(); ++item) {
      blob::Head head{};
      std::memcpy(&head, rows + item * kHeadBytes, kHeadBytes);
      try {
        on_device_of(olds[item]).add(item, olds[item], blobs[item], head);
      } catch (const std::invalid_argument& error) {
        refuse_item(item, error);
      }
    }
  }

  // Each call restores the device that it found, so the last one must go first.
  ~Patches() {
    while (!patches_.empty()) patches_.pop_back();
  }

  // Waits once for each device.
  void check() {
    for_each([](Patch& patch) { patch.check(); });
  }

  // Writes checked deltas, all or none, and never waits. Python runs signal handlers only between
  // operators, so Ctrl-C cannot stop this halfway. Nor can a lack of memory, since all scratch is
  // taken first. `applied` is set at the end, and tells a caller who is interrupted what has
  // happened.
  void apply(char* applied) {
    std::vector<blob::Job> jobs;
    for_each([&](Patch& patch) { jobs.push_back(patch.reader.read_into(patch.operands)); });
    auto job = jobs.begin();
    for_each([&](Patch& /*patch*/) { (*job++)(); });
    *applied = 1;
  }

 private:
  template <class Visit>
  void for_each(const Visit& visit) {
    for (Patch& patch : patches_) {
      patch.call.activate();
      visit(patch);
    }
  }

  Patches() = default;  // Once this has run, an exception calls the destructor.

  Patch& on_device_of(const Tensor& tensor) {
    const Device device = device_of(tensor, "the tensor");
    const auto found =
        std::ranges::find(patches_, device, [](const Patch& patch) { return patch.call.device(); });
    Patch& patch = found != patches_.end() ? *found : patches_.emplace_back(tensor);
    patch.call.activate();
    return patch;
  }

  std::list<Patch> patches_;
};

// Writes only if `applied` is given. Checking in the same call decodes each blob only once.
void patch_deltas(Tensors olds, Tensors blobs, Tensor heads, bool check,
                  const OptionalTensor& applied) {
  char* flag = applied ? flag_in(*applied) : nullptr;
  Patches patches(olds, blobs, heads);
  if (check) patches.check();
  if (flag != nullptr) patches.apply(flag);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_diff(Tensor[] tensors, Tensor[] olds, int level) -> Tensor[]");
  library.def("_blob_heads(Tensor[] blobs) -> Tensor");
  library.def(
      "_patch(Tensor(a!)[] olds, Tensor[] blobs, Tensor heads, bool check, "
      "Tensor(b!)? applied) -> ()");
}

RLE_REGISTER_KERNELS(library) {
  library.impl("_diff", RLE_BOX(&diff));
  library.impl("_blob_heads", RLE_BOX(&blob_heads));
  library.impl("_patch", RLE_BOX(&patch_deltas));
}

}  // namespace rle::ops
