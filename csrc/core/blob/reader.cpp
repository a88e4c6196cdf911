#include "core/blob/reader.h"

#include "core/errors.h"

namespace rle::blob {
namespace {

constexpr int kLeadBytes = 64;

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
  // Side by side, they cost one wait.
  char* both = scratch_bytes(context_, 2, 8);
  checksum_blob(kernels_, context_, blob_, at_, both);
  kernels_.flatten(context_, {flat_operand(blob_ + at_.checksum, 1), 1, 8}, both + 8);
  if (const auto [found, stored] = fetch<Bits128>(both); found != stored) {
    refuse("blob is damaged: its bytes do not match its checksum");
  }
}

void Reader::check_base(const Operand& base) const {
  auto* found = static_cast<uint64_t*>(context_.allocate(8));
  const auto matches = [&](const Operand& elements) {
    kernels_.checksum(context_, elements_of(elements), found);
    return fetch<uint64_t>(found) == header_.base_checksum;
  };
  if (matches(base)) return;
  // The format also allows a checksum of bools as the bytes that they are.
  Operand bytes = base;
  bytes.bools = false;
  if (base.bools && matches(bytes)) return;
  refuse("the tensor is not the base that the delta was made against: was a delta skipped, ",
         "or applied twice?");
}

void Reader::check_places() {
  if (header_.body.has_mask()) {
    check_mask();
  } else if (header_.body.method != Method::kRaw) {
    // The codes that rle writes are for an eighth of the elements at most, so chunks are few.
    const int width = header_.step_width();
    const int64_t size = lesser(header_.body.count, (header_.elements / 6 + (2 << 20)) / width);
    // chunk_before needs a step before the first.
    char* room = scratch_bytes(context_, size + kLeadBytes / width, width) + kLeadBytes;
    check_steps({room, size, width});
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

void Reader::check_steps(const Numbers& room) {
  const Header::Body& body = header_.body;
  const Numbers codes = narrow_steps_in(blob_, body, at_).codes;
  room_ = room;
  borders_.assign(1, {});
  do {
    const Border from = borders_.back();
    Border to{lesser(from.entry + room.size, body.count), body.long_count, 0};
    if (to.entry < body.count && from.long_step < body.long_count) {
      const LongCounts escapes = kernels_.count_longs(context_, codes.slice(from.entry, room.size));
      to.long_step = lesser(from.long_step + escapes.at(codes.width), body.long_count);
    }
    index_ = runs_.index(context_, entries(from.entry, widen(from, to)),
                         Items::uniform(1, header_.elements), true);
    if (index_.validation.negative_entry != kNowhere) refuse_steps();
    to.element = saturating_add(from.element, index_.validation.total);
    borders_.push_back(to);
  } while (borders_.back().entry < body.count);
  if (!span_fits(coding(), borders_.back().element, header_.elements)) refuse_steps();
  borders_.back().element = header_.elements;
}

void Reader::refuse_steps() const {
  refuse("blob is malformed: its ", coding() == Coding::kRuns ? "lengths" : "gaps",
         " do not fit its ", header_.elements, " elements and ", header_.body.long_count,
         " long steps");
}

Numbers Reader::widen(const Border& from, const Border& to) const {
  const auto [codes, longs] = narrow_steps_in(blob_, header_.body, at_);
  const Numbers steps = room_.slice(0, to.entry - from.entry);
  kernels_.widen(context_,
                 {codes.slice(from.entry, steps.size),
                  longs.slice(from.long_step, to.long_step - from.long_step)},
                 steps);
  return steps;
}

void Reader::read_into(const Operand& dense) const {
  const Elements out = elements_of(dense);
  const Header::Body& body = header_.body;
  if (body.method == Method::kRaw) return kernels_.unflatten(context_, blob_ + at_.values, out);
  if (body.has_mask() || body.method == Method::kFlagged) {
    kernels_.unpack(context_, unpacking(), out);
  }
  for (size_t next = 1; next < borders_.size(); ++next) {
    const auto [entries, items, index] = chunk_before(next);
    if (patches()) {
      runs_.update(context_, entries, index, items, dense, {Action::kPatch});
    } else {
      char* begin = dense.data + borders_[next - 1].element * out.width;
      runs_.expand(context_, entries, index, items, flat_operand(begin, items.elements));
    }
  }
}

void Reader::rehearse() const {
  for (size_t next = 1; next < borders_.size(); ++next) chunk_before(next);
}

Reader::Chunk Reader::chunk_before(size_t border) const {
  const Border& from = borders_[border - 1];
  const Border& to = borders_[border];
  const Items items = Items::uniform(1, patches() ? header_.elements : to.element - from.element);
  // The steps and the index of an only chunk are still there.
  if (borders_.size() == 2) return {entries(0, room_), items, index_};

  Numbers steps = widen(from, to);
  // A strided tensor cannot be cut just anywhere. So the entry before the chunk is written once
  // more, with a gap that counts from the start.
  const int lead = patches() && from.entry > 0 ? 1 : 0;
  if (lead > 0) {
    steps = steps.slice(-1, steps.size + 1);
    const int64_t gap = from.element - 1;
    kernels_.store(context_, steps.data, &gap, steps.width);
  }
  const Entries found = entries(from.entry - lead, steps);
  return {found, items, runs_.index(context_, found, items, false)};
}

void Reader::read_entries(char* values, char* steps) {
  const int64_t count = header_.body.count;
  const Numbers out{steps, count, header_.step_width()};
  if (header_.body.has_mask()) {
    check_mask();
    kernels_.gaps_of_mask(context_, blob_ + at_.places, header_.elements, running_marks_, out);
  } else {
    check_steps(out);
  }
  const Operand stored = flat_operand(blob_ + at_.values, count);
  kernels_.flatten(context_, {stored, count, width_of(header_.dtype)}, values);
}

Coding Reader::coding() const {
  return header_.body.method == Method::kRuns ? Coding::kRuns : Coding::kSparse;
}

// Whether entries are written over what is there, and not expanded.
bool Reader::patches() const {
  return header_.body.method == Method::kFlagged || header_.kind == Kind::kDelta;
}

Elements Reader::elements_of(const Operand& operand) const {
  return {operand, header_.elements, width_of(header_.dtype)};
}

Entries Reader::entries(int64_t first, const Numbers& steps) const {
  char* values = blob_ + at_.values + first * width_of(header_.dtype);
  return entries_of(coding(), {values, 1, header_.dtype}, steps);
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
