// What a back end provides for value runs and sparse runs. See Note [Entries] in
// core/runs/entries.h.
//
// Element data and Columns are in device memory. The tables of Items and Operands are in host
// memory. Every pointer in a result is scratch, and lives as long as the Context.
#pragma once

#include <cstdint>
#include <functional>

#include "core/context.h"
#include "core/items.h"
#include "core/runs/entries.h"
#include "core/runs/ragged.h"
#include "core/runs/updates.h"
#include "core/selector.h"

namespace rle {

struct EncodeTask {
  Coding coding;
  Selector selector;
  Items items;
  int width;                 // The element width of the source.
  const Operand* source;     // Gives the values.
  const Operand* tested;     // The source, or a mask.
  const Operand* reference;  // Only if the test has_reference.
  // If set, the mask step fills the tables of the items from it.
  const RaggedTables* ragged = nullptr;
  // The values are not the marked bytes of the source, but their numbers as int64. See Note
  // [Bounds] in core/segments/bounds.h.
  bool numbers = false;
};

// The outcome of mask and scan.
struct Marks {
  const void* tiles = nullptr;  // Private to the back end.
  int64_t count = 0;            // The entries needed, if the caller waited.
  double threshold = 0;         // The value that the kernels read, if the caller waited.
  RaggedFaults ragged{};        // Valid only if the caller waited.
};

// Contiguous outputs. Entries past the capacity are dropped, and room left over gets empty entries
// whose values are zero.
struct EncodeOutput {
  void* values;
  void* steps;
  bool wide;  // Steps are int64, not int32.
  int64_t capacity;
  int64_t* offsets;  // items.count + 1 of them, or null.
  int64_t* count;    // May be null only if the capacity is the count.
};

// Where entries lie on their line.
struct EntryIndex {
  const void* tiles = nullptr;           // Private to the back end.
  const int64_t* item_starts = nullptr;  // Only with offsets.
  Validation validation;                 // Valid only once it has been fetched.
  // Fetches the validation from a device. It waits, unless the call has waited since `index`.
  std::function<Validation()> fetch{};
};

// Only a call with `wait` set waits for the device, and only once. The other steps stay in bounds
// whatever the entries hold.
class RunKernels {
 public:
  // Mask and scan. [7, 7, 7, 0, 0, 5] has run ends 001011, so the count is 3.
  virtual Marks mark(Context&, const EncodeTask&, bool wait) const = 0;

  // Compact and scatter. Those marks give values [7, 0, 5] and steps [3, 2, 1].
  virtual void emit(Context&, const EncodeTask&, const Marks&, const EncodeOutput&) const = 0;

  // All four steps, for an output whose capacity is known beforehand.
  virtual Marks encode(Context& context, const EncodeTask& task, const EncodeOutput& output,
                       bool wait) const {
    const Marks marks = mark(context, task, wait);
    emit(context, task, marks, output);
    return marks;
  }

  // Sums the steps, and with `check` also checks them, without waiting. It points the count and the
  // offsets at copies, which cannot change. See Note [Raced inputs] in core/errors.h.
  virtual EntryIndex index(Context&, Entries&, const Items&, bool check) const = 0;

  // Writes every element of `dense`, which must not overlap itself or the entries.
  virtual void expand(Context&, const Entries&, const EntryIndex&, const Items&,
                      const Operand& dense) const = 0;

  // Touches only the kept positions of sparse entries. Action::kGather writes to the entries'
  // values, except for padding and for entries that lie past their item.
  virtual void update(Context&, const Entries&, const EntryIndex&, const Items&,
                      const Operand& dense, const Update&) const = 0;

  // Adds the elements of each value run to its value. `dtype` is the dtype of `dense`. The values
  // are contiguous and float64, or complex128 if `dtype` is complex.
  virtual void sum_runs(Context&, const Entries&, const EntryIndex&, const Items&,
                        const Operand& dense, Dtype dtype) const = 0;

 protected:
  ~RunKernels() = default;
};

}  // namespace rle
