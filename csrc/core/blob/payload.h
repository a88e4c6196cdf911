// Where the sections of a blob lie in device memory, as kernels take them.
#pragma once

#include <algorithm>
#include <span>

#include "core/blob/format.h"
#include "core/context.h"
#include "core/runs/entries.h"

namespace rle::blob {

// The ways to pick the elements whose values a blob stores. A marking also serves as an index.
enum Marking : uint8_t {
  kAnyBit,      // Has a bit set, or differs from the base of a delta.
  kBeyondFlag,  // Has a bit set other than the flag bit.
  kRunEnd,
  kMarkings,
};

RLE_HOST_DEVICE constexpr Marking marking_of(Method method) {
  return method == Method::kRuns ? kRunEnd : method == Method::kFlagged ? kBeyondFlag : kAnyBit;
}

RLE_HOST_DEVICE constexpr int bias_of(int marking) {
  return span_bias(marking == kRunEnd ? Coding::kRuns : Coding::kSparse);
}

// The pointers to sections that the blob lacks are null.
struct Payload {
  Method method;
  bool is_delta;
  int64_t size;     // In elements.
  Entries entries;  // The values, and the codes with their long steps.
  char* bitmask;
  char* flags;  // A bit for each element that has only the flag bit set.
  Bits128 flag_bit;
  Predictor predictor = Predictor::kNone;
  uint8_t* moves = nullptr;  // See Note [Row prediction] in predictors.h.
  int64_t row = 0;
  // If set, `locate` copies the bitmask from here, so that it cannot change once it is counted.
  const char* stored_bitmask = nullptr;
  // Only the writer uses the last two fields.
  PageSums sums{};
  bool is_kept = false;  // True unless MaskStats::lacks is set for this payload's marking.

  RLE_HOST_DEVICE bool has_codes() const { return entries.steps.data != nullptr; }
  RLE_HOST_DEVICE bool has_bits() const { return bitmask != nullptr || flags != nullptr; }
  RLE_HOST_DEVICE Marking marking() const { return marking_of(method); }

  // Whether the entries are written over the existing elements, and not expanded.
  bool patches() const { return is_delta || method == Method::kFlagged; }

  int64_t values_under(Predictor wanted) const {
    return predictor == wanted ? entries.capacity : 0;
  }
};

inline bool any_has(Predictor predictor, std::span<const Payload> payloads) {
  return std::ranges::count(payloads, predictor, &Payload::predictor) > 0;
}

// The payload of a blob of version 1.
Payload payload_of(const Header& header, const Sections& at, char* blob);

// Two views of the scratch memory of a blob of version 2. See Note [Streams] in streams.h.
struct Staged {
  Payload payload;
  Streams streams;
};

// `values` is the memory to use for the values, or null to allocate scratch for them.
Staged stage(Context& context, const Header& header, const Header::Body& body, char* values);

// Points the streams at the sections of their blob.
void link(Streams& streams, const Header& header, const Sections& at, char* blob);

}  // namespace rle::blob
