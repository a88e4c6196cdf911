// What a back end provides for blobs. Pointers are to device memory unless named `host`. Only fetch
// and count_longs wait for the device, and no launch count grows with the number of items.
#pragma once

#include <functional>
#include <span>

#include "core/blob/batch.h"
#include "core/blob/format.h"
#include "core/blob/steps.h"
#include "core/runs/kernels.h"

namespace rle::blob {

// The ways to pick the elements whose values a blob stores. These index arrays.
enum Marking : uint8_t {
  kAnyBit,      // Has a bit set, or differs from the base of a delta.
  kBeyondFlag,  // Has a bit set other than the flag bit.
  kRunEnd,
  kMarkings,
};

RLE_HOST_DEVICE constexpr int bias_of(int marking) {
  return span_bias(marking == kRunEnd ? Coding::kRuns : Coding::kSparse);
}

// Note [Kept marks]
// The mask step tests a tensor under all markings at once, but has scratch for the marks of only
// one. So each tile keeps those that it would choose for itself. Where the whole tensor chooses
// otherwise, that tile is tested again.
RLE_HOST_DEVICE Marking kept_marking(const TileSummary (&own)[kMarkings], int size, int width) {
  const auto cost = [&](Marking marking) {
    const int count = own[marking].count;
    return count * width + lesser(count, size / 8) + (marking == kBeyondFlag ? size / 8 : 0);
  };
  const int sparse = lesser(cost(kAnyBit), cost(kBeyondFlag));
  return cost(kRunEnd) < sparse ? kRunEnd : cost(kAnyBit) == sparse ? kAnyBit : kBeyondFlag;
}

// What the mask and scan steps find in one tensor. A delta has only the first marking.
struct Survey {
  Summary summaries[kMarkings];
  uint64_t base_checksum;
};

// The totals of a blob's bitmask or codes, which the reader compares with its header.
struct Reach {
  int64_t marks;  // Or -1 if the escapes do not match the long steps.
  int64_t end;    // One past the last marked element.
};

// The sections of one blob. What it lacks is null.
struct Payload {
  Method method;
  bool is_delta;
  int64_t size;     // In elements.
  Entries entries;  // The values, and the codes with their long steps.
  char* bitmask;
  char* flags;  // A bit for each element that has only the flag bit set.
  Bits128 flag_bit;

  RLE_HOST_DEVICE bool has_codes() const { return entries.steps.data != nullptr; }
  RLE_HOST_DEVICE bool has_bits() const { return bitmask != nullptr || flags != nullptr; }
  RLE_HOST_DEVICE Marking marking() const {
    return method == Method::kRuns ? kRunEnd : method == Method::kFlagged ? kBeyondFlag : kAnyBit;
  }

  // Whether the codes' entries are written over what is there, and not expanded.
  bool patches() const { return is_delta || method == Method::kFlagged; }
};

inline Payload payload_of(const Header& header, const Sections& at, char* blob) {
  const Header::Body& body = header.body;
  const Coding coding = body.method == Method::kRuns ? Coding::kRuns : Coding::kSparse;
  Entries entries{coding, body.count, {blob + at.values, 1, header.dtype}, {}, {}, {}};
  if (body.code_width > 0) {
    entries.steps = {blob + at.positions, 1, unsigned_of(body.code_width)};
    entries.longs = {{blob + at.longs, 1, unsigned_of(body.long_width)}, body.long_count};
  }
  return {body.method,
          header.kind == Kind::kDelta,
          header.elements,
          entries,
          body.has_bitmask() ? blob + at.positions : nullptr,
          body.method == Method::kFlagged ? blob + at.flags : nullptr,
          flag_bit_of(header.dtype)};
}

// A few bytes on the device, and where in a host buffer they lie.
struct Snippet {
  char* data;
  int64_t size;
  int64_t host_offset = 0;
  int64_t stride = 1;
};

// Writes to carry out later. Their memory is already allocated, so it cannot run out halfway.
using Job = std::function<void()>;

class Kernels {
 public:
  virtual void* zeroed_scratch(Context&, int64_t bytes) const = 0;
  virtual void fetch(Context&, std::span<const Snippet>, std::span<char> host) const = 0;
  virtual void store(Context&, std::span<const Snippet>, std::span<const char> host) const = 0;

  // Of each pair of items, at least one is contiguous. Both batches must outlive the job.
  virtual Job copy(Context&, const Batch& from, const Batch& to) const = 0;

  // Adds the checksum of each item's bytes, in logical order, to its sum. See Note [Checksum].
  virtual void checksum(Context&, const Batch&, std::span<uint64_t* const> sums) const = 0;

  // Mask and scan, which read each tensor and base once. `surveys` start as zeros. The result is
  // private to the back end.
  virtual const void* survey(Context&, const Batch&, const Batch* bases, Survey* surveys) const = 0;

  // Compact and scatter, into each item's blob. Leaves out those that are raw.
  virtual void pack(Context&, const Batch&, const void* surveyed,
                    std::span<const Payload>) const = 0;

  // Like survey and pack, for the steps of an encoding that has been checked and has no padding.
  virtual LongCounts count_longs(Context&, const Entries&, const EntryIndex&) const = 0;
  virtual void pack_steps(Context&, const Entries&, const EntryIndex&, const Payload&) const = 0;

  // Sums the steps or the bits of blobs that may hold anything. `reaches` start as zeros. The
  // result is private to the back end.
  virtual const void* locate(Context&, std::span<const Payload>, Reach* reaches) const = 0;

  // Writes each item from its blob, and leaves out those that are raw. Deltas stay in bounds
  // whatever they hold. Any other blob must be the only one, be checked, and have a contiguous
  // item.
  virtual Job unpack(Context&, std::span<const Payload>, const void* located,
                     const Batch& out) const = 0;

  // Writes the steps of a stored encoding as int32 or int64.
  virtual void unpack_steps(Context&, const Payload&, const void* located,
                            const Column& steps) const = 0;

 protected:
  ~Kernels() = default;
};

// An array that kernels fill, and that starts as zeros.
template <class T>
T* zeroed_scratch(const Kernels& kernels, Context& context, size_t count) {
  return static_cast<T*>(kernels.zeroed_scratch(context, static_cast<int64_t>(count * sizeof(T))));
}

// Waits for the device.
template <class T>
std::vector<T> fetch_array(const Kernels& kernels, Context& context, T* array, size_t count) {
  std::vector<T> host(count);
  const Snippet all{reinterpret_cast<char*>(array), static_cast<int64_t>(count * sizeof(T))};
  kernels.fetch(context, {&all, 1}, {reinterpret_cast<char*>(host.data()), count * sizeof(T)});
  return host;
}

}  // namespace rle::blob
