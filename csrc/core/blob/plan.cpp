#include "core/blob/plan.h"

#include "core/errors.h"

namespace rle::blob {
namespace {

constexpr Method kMethods[kMarkings] = {Method::kSparse, Method::kFlagged, Method::kRuns};

LongCounts longs_of(const MaskStats& stats, Method method) {
  const Marking marking = marking_of(method);
  return stats.summaries[marking].all_longs(bias_of(marking));
}

// Version 2 has no long steps, as wider codes cost little once they are entropy coded. This gives 0
// if no codes are wide enough.
int whole_code_width(const LongCounts& longs) {
  return longs.past8 == 0 ? 1 : longs.past16 == 0 ? 2 : longs.past32 == 0 ? 4 : 0;
}

}  // namespace

BlobPlan::BlobPlan(Kind kind, std::span<const int64_t> shape, Dtype dtype, bool checksum) {
  if (shape.size() > kMaxDims) {
    refuse("a blob holds at most ", kMaxDims, " dims, but got ", shape.size());
  }
  header = {kind, dtype, {shape.begin(), shape.end()}, checked_numel(shape, "shape"), checksum};
  at.end = kInt64Max;
}

// Takes the body if it is smaller than the best so far.
void BlobPlan::consider(const Header::Body& body) {
  const Sections sections = sections_of(header, body);
  if (sections.end >= at.end) return;
  header.body = body;
  at = sections;
}

void BlobPlan::consider_codes(Method method, int64_t count, const LongCounts& longs) {
  const int long_width = longs.past32 > 0 ? 8 : longs.past16 > 0 ? 4 : 2;
  for (const int code_width : {1, 2, 4}) {
    const int64_t long_count = longs.at(code_width);
    consider({method, count, code_width, long_count > 0 ? long_width : 0, long_count});
  }
}

void BlobPlan::choose_raw() { consider({Method::kRaw, header.elements}); }

void BlobPlan::choose(const MaskStats& stats) {
  header.base_checksum = stats.base_checksum;
  choose_raw();
  for (int marking = 0; marking < (header.kind == Kind::kDelta ? 1 : kMarkings); ++marking) {
    const int64_t count = stats.summaries[marking].count;
    consider_codes(kMethods[marking], count, longs_of(stats, kMethods[marking]));
    consider({kMethods[marking], count});
  }
}

void BlobPlan::choose(Coding coding, int64_t count, const LongCounts& longs) {
  consider_codes(coding == Coding::kSparse ? Method::kSparse : Method::kRuns, count, longs);
  // Value runs may be empty, which a bitmask cannot express.
  if (coding == Coding::kSparse) consider({Method::kSparse, count});
}

// Converts a body to version 2, with every chunk raw.
Header::Body BlobPlan::as_version2(Header::Body body, Predictor predictor) const {
  body = {body.method, body.count, body.code_width, 0, 0, 2, predictor};
  body.coded_bytes = streams_of(header, body).raw_bytes();
  return body;
}

void BlobPlan::choose_trial() {
  if (header.elements > 0) trial = as_version2(header.body, Predictor::kNone);
}

void BlobPlan::choose_trial(const LongCounts& longs) {
  Header::Body body = header.body;
  if (at.checksum == at.values || body.count > header.elements) return;
  if (body.code_width > 0) {
    body.code_width = whole_code_width(longs);
    if (body.code_width == 0) return;
  }
  const bool has_rows = suits(Predictor::kRows, header, body);
  trial = as_version2(body, has_rows ? Predictor::kRows : Predictor::kNone);
}

void BlobPlan::choose_trial(const MaskStats& stats) {
  choose_trial(longs_of(stats, header.body.method));
  if (header.kind == Kind::kTensor && stats.third_values == 0) consider_two_values(stats);
  if (header.kind != Kind::kDelta || stats.summaries[kAnyBit].count == 0) return;
  const Header::Body changes{Method::kSparse, stats.summaries[kAnyBit].count,
                             whole_code_width(longs_of(stats, Method::kSparse))};
  if (suits(Predictor::kBase, header, changes)) trial = as_version2(changes, Predictor::kBase);
}

// A tensor of two values takes at most a bit an element, however little the entropy coder gains.
void BlobPlan::consider_two_values(const MaskStats& stats) {
  const int64_t bitmask_bytes = ceil_div(header.elements, 8);
  const bool has_rows = trial && trial->predictor == Predictor::kRows;
  if ((has_rows && trial->coded_bytes <= bitmask_bytes) || header.body.count < 2) return;
  // The kept values of a sparse tensor are then all equal, and the values of runs alternate.
  const Method method = header.body.method == Method::kSparse ? Method::kSparse : Method::kRuns;
  const int64_t count = stats.summaries[marking_of(method)].count;
  const int width = whole_code_width(longs_of(stats, method));
  const Header::Body body{method, count, count * width < bitmask_bytes ? width : 0};
  if (suits(Predictor::kAlternate, header, body)) trial = as_version2(body, Predictor::kAlternate);
}

void BlobPlan::settle(int64_t coded_bytes) {
  if (!trial) return;
  Header::Body body = *trial;
  consider(body);
  body.coded_bytes = coded_bytes;
  consider(body);
}

}  // namespace rle::blob
