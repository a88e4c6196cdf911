#include "ops/segments/sliced.h"

#include "core/errors.h"

namespace rle::ops {
namespace {

void copy_slices(Call& call, SliceCopy copy) {
  if (copy.to.count == 0 || copy.to.size == 0) return;
  widen_units({&copy.to, &copy.from});
  call.backend().segments.copy(call, copy);
}

}  // namespace

Sliced::Sliced(const Call& call, Tensor tensor, int64_t dim, const char* name, Dense::Access access)
    : tensor_(std::move(tensor)),
      name_(name),
      data_(access == Dense::Access::kWrite ? call.write(tensor_, name)
                                            : const_cast<char*>(call.read(tensor_, name))),
      dtype_(dtype_of(tensor_, name)),
      dim_(dim < 0 ? dim + tensor_.dim() : dim) {
  if (dim_ < 0 || dim_ >= tensor_.dim()) {
    refuse("dim must be a dim of ", name, ", whose shape is ", shape_text(shape_of(tensor_)),
           ", but got ", dim);
  }
}

Slices Sliced::slices(bool split) const {
  const int parts = dtype_ == Dtype::kComplex128 || (split && is_complex(dtype_)) ? 2 : 1;
  return Slices::of(data_, shape_of(tensor_), strides_of(tensor_), dim_, width_of(dtype_), parts);
}

Sliced Sliced::resized(const Call& call, int64_t count, Dtype dtype) const {
  const auto sizes = shape_of(tensor_);
  Shape shape(sizes.begin(), sizes.end());
  shape[dim_] = count;
  return {call, call.empty(shape, dtype), dim_, "out"};
}

void Sliced::require_count(int64_t wanted, const char* name) const {
  if (count() == wanted) return;
  refuse(name_, " must be as long along dim ", dim_, " as ", name, ", ", wanted, ", but got shape ",
         shape_text(shape_of(tensor_)));
}

Tensor gather(Call& call, const Sliced& from, const int64_t* numbers, int64_t count, bool encodes) {
  const Sliced to = from.resized(call, count, from.dtype());
  copy_slices(call, {to.slices(), from.slices(), numbers, encodes && from.dtype() == Dtype::kBool});
  return to.tensor();
}

void spread(Call& call, const Sliced& values, const Bounds& bounds, const Sliced& to) {
  const Slices all = to.slices();
  if (all.size == 0) return;
  // Tiny slices go in batches, or their numbers would take more memory than they do.
  const int64_t batch = min_of(max_of<int64_t>(to.tensor().numel() / 32, 1 << 19), all.count);
  auto* numbers = call.scratch<int64_t>(batch);
  for (int64_t first = 0; first < all.count; first += batch) {
    Slices part = all;
    part.data += first * all.stride * all.width;
    part.count = min_of(batch, all.count - first);
    call.backend().segments.label(
        call, {Labelling::Kind::kNumber, bounds, nullptr, first, part.count, numbers});
    copy_slices(call, {part, values.slices(), numbers, false});
  }
}

uint8_t* flag_run_ends(Call& call, const Sliced& x) {
  auto* flags = call.scratch<uint8_t>(x.count());
  if (x.count() == 0) return flags;
  Slices earlier = x.slices();
  --earlier.count;
  const bool compares = earlier.count > 0 && earlier.size > 0;
  call.backend().maps.fill(call, flags, 0, earlier.count);
  if (!compares) {
    call.backend().maps.fill(call, flags + earlier.count, 1, 1);
    return flags;
  }
  Slices later = earlier;
  later.data += later.stride * later.width;
  SliceTest test{Selector::changed(x.dtype()).predicate,
                 earlier,
                 later,
                 {},
                 nullptr,
                 flags,
                 /*flags_next=*/true};
  test.widen();
  call.backend().segments.test(call, test);
  return flags;
}

EncodeTask picking(const Operand& flags, int64_t count, Coding coding) {
  return {coding,
          Selector::any_bit(Dtype::kUInt8),
          Items::uniform(1, count),
          1,
          &flags,
          &flags,
          nullptr,
          nullptr,
          /*numbers=*/true};
}

Encoded pick(Call& call, uint8_t* flags, int64_t count, Coding coding, const Sizing& sizing) {
  const Operand operand{.data = reinterpret_cast<char*>(flags), .layout = {1, {count}, {1}}};
  return run_encoder(call, picking(operand, count, coding), Dtype::kInt64, sizing);
}

}  // namespace rle::ops
