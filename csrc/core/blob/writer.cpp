#include "core/blob/writer.h"

#include "core/errors.h"

namespace rle::blob {
namespace {

constexpr Method kMethodOf[kMarkings] = {Method::kSparse, Method::kFlagged, Method::kRuns};

Header::Body with_codes(Method method, int64_t count, const LongCounts& longs, int code_width) {
  const int64_t long_count = longs.at(code_width);
  const int long_width = longs.past32 > 0 ? 8 : longs.past16 > 0 ? 4 : 2;
  return {method, count, code_width, long_count > 0 ? long_width : 0, long_count};
}

}  // namespace

Writer::Writer(const Backend& backend, Context& context, bool checksum, Allocate allocate)
    : kernels_(backend.blobs),
      context_(context),
      allocate_(std::move(allocate)),
      header_{.has_checksum = checksum} {}

void Writer::write_tensor(const TensorView& tensor) {
  describe(Kind::kTensor, tensor.shape, tensor.dtype);
  const Elements elements{tensor.operand, header_.elements, width_of(tensor.dtype)};
  write_surveyed(elements, kernels_.survey(context_, elements, nullptr, flag_bit_of(tensor.dtype)));
}

void Writer::write_delta(const TensorView& tensor, const Operand& base) {
  describe(Kind::kDelta, tensor.shape, tensor.dtype);
  const Elements elements{tensor.operand, header_.elements, width_of(tensor.dtype)};
  const Survey survey = kernels_.survey(context_, elements, &base, {});
  header_.base_checksum = survey.base_checksum;
  write_surveyed(elements, survey);
}

void Writer::write_entries(const Entries& entries, std::span<const int64_t> shape) {
  const bool sparse = entries.coding == Coding::kSparse;
  describe(sparse ? Kind::kSparseRuns : Kind::kRuns, shape, entries.values.dtype);
  const int64_t count = entries.capacity;
  const Numbers steps{entries.steps.data, count, width_of(entries.steps.dtype),
                      entries.steps.stride};
  // A bitmask cannot hold runs of length zero.
  consider_places(sparse ? Method::kSparse : Method::kRuns, count,
                  kernels_.count_longs(context_, steps), sparse);
  begin();
  Operand values = flat_operand(entries.values.data, count);
  values.layout.strides[0] = entries.values.stride;
  values.bools = header_.dtype == Dtype::kBool;
  kernels_.flatten(context_, {values, count, width_of(header_.dtype)}, blob_ + at_.values);
  if (header_.body.has_mask()) {
    kernels_.mask_of_gaps(context_, steps, blob_ + at_.places, header_.elements);
  } else {
    kernels_.narrow(context_, steps, narrow_steps_in(blob_, header_.body, at_));
  }
  finish();
}

void Writer::describe(Kind kind, std::span<const int64_t> shape, Dtype dtype) {
  if (shape.size() > kMaxDims) {
    refuse("a blob holds at most ", kMaxDims, " dims, but got ", shape.size());
  }
  header_.kind = kind;
  header_.dtype = dtype;
  header_.shape.assign(shape.begin(), shape.end());
  header_.elements = checked_numel(shape, "shape");
  at_.end = kInt64Max;
}

void Writer::write_surveyed(const Elements& elements, const Survey& survey) {
  consider({Method::kRaw, elements.size});
  Marking best = kAnyBit;
  for (int marking = 0; marking < survey.markings; ++marking) {
    const Summary& summary = survey.summaries[marking];
    const LongCounts longs = summary.all_longs(span_bias(coding_of(marking)));
    if (consider_places(kMethodOf[marking], summary.count, longs, true)) {
      best = static_cast<Marking>(marking);
    }
  }
  begin();

  const Header::Body& body = header_.body;
  if (body.method == Method::kRaw) {
    kernels_.flatten(context_, elements, blob_ + at_.values);
    return finish();
  }
  Packing packing{.values = blob_ + at_.values};
  if (body.method == Method::kFlagged) packing.flags = blob_ + at_.flags;
  if (body.has_mask()) {
    packing.mask = blob_ + at_.places;
  } else {
    packing.steps = narrow_steps_in(blob_, body, at_);
  }
  kernels_.pack(context_, elements, survey, best, packing);
  finish();
}

// Takes the body if it is smaller than the best so far.
bool Writer::consider(const Header::Body& body) {
  const Sections at = sections_of(header_, body);
  if (at.end >= at_.end) return false;
  header_.body = body;
  at_ = at;
  return true;
}

bool Writer::consider_places(Method method, int64_t count, const LongCounts& longs,
                             bool allow_mask) {
  bool taken = false;
  for (const int code_width : {1, 2, 4}) {
    taken |= consider(with_codes(method, count, longs, code_width));
  }
  if (allow_mask) taken |= consider({method, count});
  return taken;
}

// Writes the header, and the padding, by clearing the last word of each section.
void Writer::begin() {
  const std::string header = write_header(header_);
  blob_ = allocate_(at_.end);
  kernels_.store(context_, blob_, header.data(), std::ssize(header));
  const uint64_t zero = 0;
  int64_t start = at_.values;
  for (const int64_t end : {at_.places, at_.longs, at_.flags, at_.checksum}) {
    if (end > start) kernels_.store(context_, blob_ + end - 8, &zero, 8);
    start = end;
  }
}

void Writer::finish() {
  if (header_.has_checksum) checksum_blob(kernels_, context_, blob_, at_, blob_ + at_.checksum);
}

}  // namespace rle::blob
