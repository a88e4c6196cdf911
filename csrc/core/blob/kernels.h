// What a back end provides for blobs. Pointers are to device memory unless named `host`, and those
// in results are scratch that lives as long as the Context.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/blob/steps.h"
#include "core/context.h"
#include "core/runs/entries.h"

namespace rle::blob {

// All elements of one tensor. If the operand has bools, every kernel reads them as 0 or 1.
struct Elements {
  const Operand& operand;
  int64_t size;
  int width;

  Items items() const { return Items::uniform(1, size); }
};

inline Operand flat_operand(const void* data, int64_t size) {
  Operand operand;
  operand.data = static_cast<char*>(const_cast<void*>(data));
  operand.layout = collapse({&size, 1}, {{1}});
  return operand;
}

// The ways to pick the elements whose values a blob stores. These index arrays.
enum Marking : uint8_t {
  kAnyBit,      // Has a bit set, or differs from the base of a delta.
  kBeyondFlag,  // Has a bit set other than the flag bit.
  kRunEnd,
  kMarkings,
};

RLE_HOST_DEVICE constexpr Coding coding_of(int marking) {
  return marking == kRunEnd ? Coding::kRuns : Coding::kSparse;
}

// Note [Kept marks]
// The bits of all markings would take more scratch than a call may. So a tile keeps its run ends if
// it would choose those for itself, and otherwise the bits of kAnyBit. Where the whole tensor
// chooses what a tile did not keep, packing tests that tile again.
RLE_HOST_DEVICE Marking kept_marking(const int (&counts)[kMarkings], int size, int width) {
  const auto cost = [=](int count) { return count * width + lesser(count, size / 8); };
  const int sparse = lesser(cost(counts[kAnyBit]), cost(counts[kBeyondFlag]) + size / 8);
  return cost(counts[kRunEnd]) < sparse ? kRunEnd : kAnyBit;
}

// What one pass over a tensor finds.
struct Survey {
  int markings;  // Against a base there is only the first.
  Bits128 flag_bit;
  Summary summaries[kMarkings]{};
  uint64_t base_checksum = 0;
  const void* bits = nullptr;  // Both are private to the back end.
  const void* tiles = nullptr;
};

// Where the marked elements go. What is null is left out.
struct Packing {
  char* values;
  NarrowSteps steps{};
  char* mask = nullptr;
  char* flags = nullptr;  // A bit for each element that has only the flag bit set.
};

// What an element that a bitmask does not mark becomes.
enum class Unmarked : uint8_t {
  kNextValue,  // The marks end runs.
  kZero,
  kFlag,  // The flag bit, if its bit in the flags is set.
  kUnchanged,
};

struct Unpacking {
  Unmarked unmarked;
  const char* mask = nullptr;        // Null if nothing is marked.
  const int64_t* running = nullptr;  // From count_marks.
  const char* values = nullptr;
  int64_t count = 0;
  const char* flags = nullptr;
  Bits128 flag_bit{};
};

struct MarkCounts {
  const int64_t* running;  // Private to the back end.
  int64_t total;
};

class Kernels {
 public:
  // Waits for the device.
  virtual void fetch(Context&, void* host, const void* device, int64_t bytes) const = 0;
  virtual void store(Context&, void* device, const void* host, int64_t bytes) const = 0;

  // Copies elements to or from contiguous memory.
  virtual void flatten(Context&, const Elements& from, char* to) const = 0;
  virtual void unflatten(Context&, const char* from, const Elements& to) const = 0;

  // Of the elements' bytes in logical order. See Note [Checksum].
  virtual void checksum(Context&, const Elements&, uint64_t* result) const = 0;

  // Reads the tensor, and the base if there is one, once. Waits for the device.
  virtual Survey survey(Context&, const Elements&, const Operand* base, Bits128 flag_bit) const = 0;
  virtual void pack(Context&, const Elements&, const Survey&, Marking, const Packing&) const = 0;

  // A mask has whole 64-bit words, and all their bits count. Waits for the device.
  virtual MarkCounts count_marks(Context&, const char* mask, int64_t size) const = 0;
  virtual void unpack(Context&, const Unpacking&, const Elements& out) const = 0;

  // Between the gaps of sparse entries, which must fit `size` elements, and their mask.
  virtual void mask_of_gaps(Context&, const Numbers& gaps, char* mask, int64_t size) const = 0;
  virtual void gaps_of_mask(Context&, const char* mask, int64_t size, const int64_t* running,
                            const Numbers& gaps) const = 0;

  // See Note [Narrow steps]. Waits for the device.
  virtual LongCounts count_longs(Context&, const Numbers& steps) const = 0;
  virtual void narrow(Context&, const Numbers& steps, const NarrowSteps& out) const = 0;

  // Takes any codes. A step too large for a signed integer of `out` reads as negative, and so does
  // at least one step unless there are as many escapes as long steps.
  virtual void widen(Context&, const NarrowSteps&, const Numbers& out) const = 0;

 protected:
  ~Kernels() = default;
};

}  // namespace rle::blob
