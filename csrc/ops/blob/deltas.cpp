// Applies the deltas of a whole state dict, all or none.
//
// Python runs signal handlers only between operators, so Ctrl-C cannot stop this one halfway. Nor
// can a lack of memory: a rehearsal measures the scratch, which is reserved before the first write.
#include <algorithm>

#include "core/errors.h"
#include "ops/blob/open.h"

namespace rle::ops {
namespace {

// Scratch on one device, which each delta uses in turn.
struct Reserve {
  Device device;
  int64_t size = 0;
  OptionalTensor memory{};
};

// A call that takes its scratch from a reserve while that lasts, and counts what it takes.
class ReservedCall final : public Context {
 public:
  ReservedCall(Call& call, const Reserve& reserve) : call_(call), reserve_(reserve) {}

  int64_t taken() const { return taken_; }

  void* allocate(int64_t bytes) override {
    constexpr int64_t kAlignment = 256;
    const int64_t begin = taken_;
    taken_ += ceil_div(greater<int64_t>(bytes, 1), kAlignment) * kAlignment;
    if (!reserve_.memory || taken_ > reserve_.size) return call_.allocate(bytes);
    return static_cast<char*>(reserve_.memory->mutable_data_ptr()) + begin;
  }

  void* stream() override { return call_.stream(); }
  int threads() const override { return call_.threads(); }
  void run_parts(int parts, const std::function<void(int)>& body) const override {
    call_.run_parts(parts, body);
  }

 private:
  Call& call_;
  const Reserve& reserve_;
  int64_t taken_ = 0;
};

Reserve& reserve_on(Device device, std::vector<Reserve>& reserves) {
  const auto found = std::ranges::find(reserves, device, &Reserve::device);
  return found != reserves.end() ? *found : reserves.emplace_back(Reserve{device});
}

// The only scratch of the write itself, which cannot be rehearsed: see cpu::StagingBuffers.
int64_t staging_bound(const Call& call, const Dense& base) {
  if (call.device().kind != DeviceKind::kCpu || base.operand().layout.contiguous()) return 0;
  return (int64_t{2} << 20) + call.threads() * (int64_t{256} << 10);
}

enum class Pass : bool { kRehearse, kWrite };

void apply_one(Tensor& old, Tensor& bytes, std::vector<Reserve>& reserves, Pass pass) {
  Call call(old, "the tensor");
  Reserve& reserve = reserve_on(call.device(), reserves);
  ReservedCall context(call, reserve);
  const Dense base(call, {&old, 1}, Grouping::kSingle, "the tensor", Dense::Access::kWrite);
  blob::Reader reader = open_delta(call, context, old, base, bytes);
  reader.check_places();
  if (pass == Pass::kWrite) return reader.read_into(base.operand());
  reader.rehearse();
  reserve.size = greater(reserve.size, context.taken() + staging_bound(call, base));
}

// Checksums are for _check_delta to compare, and no blob may lie in the memory of any of `olds`.
// `applied` is set at the end. It tells a caller who is interrupted just then what has happened.
void apply_deltas(Tensors olds, Tensors blobs, const Tensor& applied) {
  if (olds.size() != blobs.size()) {
    refuse("blobs must have as many items as olds, ", olds.size(), ", but has ", blobs.size());
  }
  if (!applied.is_cpu() || applied.numel() != 1 || dtype_of(applied, "applied") != Dtype::kBool) {
    refuse("applied must be one bool on the CPU");
  }
  char* flag = Call(applied, "applied").write(applied, "applied");

  std::vector<Reserve> reserves;
  for (size_t item = 0; item < olds.size(); ++item) {
    apply_one(olds[item], blobs[item], reserves, Pass::kRehearse);
  }
  for (const Tensor& old : olds) {
    Reserve& reserve = reserve_on(device_of(old, "the tensor"), reserves);
    if (reserve.memory) continue;
    reserve.memory = Call(old, "the tensor").empty(reserve.size, Dtype::kUInt8);
  }
  for (size_t item = 0; item < olds.size(); ++item) {
    apply_one(olds[item], blobs[item], reserves, Pass::kWrite);
  }
  *flag = 1;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(rle, library) {
  library.def("_apply_deltas(Tensor(a!)[] olds, Tensor[] blobs, Tensor(b!) applied) -> ()");
}

RLE_REGISTER_KERNELS(library) { library.impl("_apply_deltas", RLE_BOX(&apply_deltas)); }

}  // namespace rle::ops
