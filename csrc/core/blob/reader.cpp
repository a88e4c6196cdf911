#include "core/blob/reader.h"

#include "core/errors.h"

namespace rle::blob {
namespace {

Header fetch_header(const Kernels& kernels, Context& context, const char* blob, int64_t size) {
  // Enough for 23 dims of any size, so a second wait for the device is rare.
  constexpr int64_t kFirstBytes = 256;
  std::string prefix;
  const auto fetch_up_to = [&](int64_t bytes) {
    if (lesser(bytes, size) <= std::ssize(prefix)) return;
    prefix.resize(lesser(bytes, size));
    kernels.fetch(context, prefix.data(), blob, std::ssize(prefix));
  };
  fetch_up_to(kFirstBytes);
  fetch_up_to(header_bound(prefix));
  return parse_header(prefix, size);
}

}  // namespace

Reader::Reader(const Backend& backend, Context& context, const char* blob, int64_t size)
    : runs_(backend.runs),
      kernels_(backend.blobs),
      context_(context),
      blob_(const_cast<char*>(blob)),
      header_(fetch_header(kernels_, context, blob, size)),
      at_(sections_of(header_, header_.body)) {}

void Reader::check_dense_size(int64_t max_bytes) const {
  if (header_.elements <= max_bytes / width_of(header_.dtype)) return;
  refuse("blob declares ", name_of(header_.dtype), " of shape ", shape_text(header_.shape),
         ", which takes more than max_bytes, ", max_bytes);
}

void Reader::check_checksum() const {
  if (!header_.has_checksum) return;
  char* found = scratch_bytes(context_, 1, 8);
  checksum_blob(kernels_, context_, blob_, at_, found);
  if (fetch<uint64_t>(found) != fetch<uint64_t>(blob_ + at_.checksum)) {
    refuse("blob is damaged: its bytes do not match its checksum");
  }
}

void Reader::check_base(const Operand& base) const {
  auto* found = static_cast<uint64_t*>(context_.allocate(8));
  kernels_.checksum(context_, elements_of(base), found);
  if (fetch<uint64_t>(found) != header_.base_checksum) {
    refuse("the tensor is not the base that the delta was made against: was a delta skipped, ",
           "or applied twice?");
  }
}

void Reader::check_places() {
  if (header_.body.has_mask()) {
    check_mask();
  } else if (header_.body.method != Method::kRaw) {
    check_steps();
  }
}

void Reader::check_mask() {
  const MarkCounts marks = kernels_.count_marks(context_, blob_ + at_.places, header_.elements);
  running_marks_ = marks.running;
  if (marks.total != header_.body.count) {
    refuse("blob is malformed: its bitmask marks ", marks.total, " elements, but it has ",
           header_.body.count, " values");
  }
  if (header_.elements == 0) return;
  const uint64_t from_last = fetch<uint64_t>(blob_ + at_.longs - 8) >> (header_.elements - 1) % 64;
  if (from_last > 1 || (from_last == 0 && coding() == Coding::kRuns)) {
    refuse("blob is malformed: its bitmask does not fit its ", header_.elements, " elements");
  }
}

void Reader::check_steps() {
  const int width = header_.step_width();
  steps_ = {scratch_bytes(context_, header_.body.count, width), header_.body.count, width};
  kernels_.widen(context_, narrow_steps_in(blob_, header_.body, at_), steps_);
  index_ = runs_.index(context_, entries(), Items::uniform(1, header_.elements), true);
  const Verdict& verdict = index_.verdict;
  if (verdict.negative_entry != kNowhere || !span_fits(coding(), verdict.total, header_.elements)) {
    refuse("blob is malformed: its ", coding() == Coding::kRuns ? "lengths" : "gaps",
           " do not fit its ", header_.elements, " elements and ", header_.body.long_count,
           " long steps");
  }
}

void Reader::read_into(const Operand& dense) const {
  const Elements out = elements_of(dense);
  const Header::Body& body = header_.body;
  if (body.method == Method::kRaw) return kernels_.unflatten(context_, blob_ + at_.values, out);
  if (body.has_mask() || body.method == Method::kFlagged) {
    kernels_.unpack(context_, unpacking(), out);
  }
  if (body.has_mask()) return;
  if (body.method == Method::kFlagged || header_.kind == Kind::kDelta) {
    runs_.update(context_, entries(), index_, out.items(), dense, {Action::kPatch});
  } else {
    runs_.expand(context_, entries(), index_, out.items(), dense);
  }
}

void Reader::read_entries(char* values, char* steps) const {
  const int64_t count = header_.body.count;
  const Operand stored = flat_operand(blob_ + at_.values, count);
  kernels_.flatten(context_, {stored, count, width_of(header_.dtype)}, values);
  if (header_.body.has_mask()) return read_steps_from_mask({steps, count, header_.step_width()});
  kernels_.flatten(context_, {flat_operand(steps_.data, count), count, steps_.width}, steps);
}

// Goes by way of a byte for each element, which is eight times the mask.
void Reader::read_steps_from_mask(const Numbers& steps) const {
  const int64_t size = header_.elements;
  const Operand kept = flat_operand(scratch_bytes(context_, size, 1), size);
  const Elements bytes{kept, size, 1};
  kernels_.unpack(context_,
                  {.unmarked = Unmarked::kFlag, .flags = blob_ + at_.places, .flag_bit = {1, 0}},
                  bytes);
  kernels_.pack(context_, bytes, kernels_.survey(context_, bytes, nullptr, {}), kAnyBit,
                {.steps = steps});
}

Coding Reader::coding() const {
  return header_.body.method == Method::kRuns ? Coding::kRuns : Coding::kSparse;
}

Elements Reader::elements_of(const Operand& operand) const {
  return {operand, header_.elements, width_of(header_.dtype)};
}

Entries Reader::entries() const {
  return entries_of(coding(), {blob_ + at_.values, 1, header_.dtype}, steps_);
}

Unpacking Reader::unpacking() const {
  const Header::Body& body = header_.body;
  Unpacking how{.unmarked = header_.kind == Kind::kDelta ? Unmarked::kUnchanged : Unmarked::kZero,
                .mask = body.has_mask() ? blob_ + at_.places : nullptr,
                .running = running_marks_,
                .values = blob_ + at_.values,
                .count = body.count};
  if (body.method == Method::kRuns) how.unmarked = Unmarked::kNextValue;
  if (body.method == Method::kFlagged) {
    how.unmarked = Unmarked::kFlag;
    how.flags = blob_ + at_.flags;
    how.flag_bit = flag_bit_of(header_.dtype);
  }
  return how;
}

}  // namespace rle::blob
