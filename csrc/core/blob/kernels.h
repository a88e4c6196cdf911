// What a back end provides for blobs. Pointers are to device memory unless named `host`. A kernel
// waits for the device only where its comment says so, as do fetch, count_longs, fetch_message and
// a pack that tests tiles again. No launch count grows with the number of items.
#pragma once

#include <functional>
#include <span>

#include "core/blob/batch.h"
#include "core/blob/cells.h"
#include "core/blob/message.h"
#include "core/blob/payload.h"
#include "core/blob/steps.h"
#include "core/runs/kernels.h"

namespace rle::blob {

// Note [Kept marks]
// The mask step tests a tensor under all markings at once, but has scratch for the marks of only
// one. So each tile keeps the marks of the marking that is cheapest for that tile. If the whole
// tensor chooses another marking, the tile is tested again. The new marks must then match the
// summary from which the blob was sized; see Note [Raced inputs] in core/errors.h.
RLE_HOST_DEVICE Marking kept_marking(const TileSummary (&summaries)[kMarkings], int size,
                                     int width) {
  const auto cost = [&](Marking marking) {
    const int count = summaries[marking].count;
    return count * width + min_of(count, size / 8) + (marking == kBeyondFlag ? size / 8 : 0);
  };
  const int sparse = min_of(cost(kAnyBit), cost(kBeyondFlag));
  return cost(kRunEnd) < sparse ? kRunEnd : cost(kAnyBit) == sparse ? kAnyBit : kBeyondFlag;
}

// What the mask and scan steps find in one tensor. A delta has only the first marking.
struct MaskStats {
  Summary summaries[kMarkings];
  uint64_t base_checksum;
  uint64_t third_values;  // Nonzero if find_third_values found a third distinct value.
  bool lacks[kMarkings];  // A back end may set this for a marking that some tile has not kept.
};

// The totals of a blob's bitmask or codes, which the reader compares with its header.
struct Reach {
  int64_t marks;  // The number of marks, or -1 if the escapes do not match the long steps.
  int64_t end;    // One past the last marked element.
};

// A few bytes on the device, and where in a host buffer they lie.
struct Snippet {
  char* data;
  int64_t size;
  int64_t host_offset = 0;
  int64_t stride = 1;

  // Whether kernels can read it in whole words.
  bool is_word_aligned() const { return stride == 1 && reinterpret_cast<uintptr_t>(data) % 8 == 0; }
};

// Writes that are carried out later. Their memory is already allocated, so a job cannot run out of
// memory halfway.
using Job = std::function<void()>;

enum class Direction : bool { kEncode, kDecode };

class Kernels {
 public:
  // Calls `body`, whose steps on `items` blobs may then share their uploads. Until it returns, only
  // these kernels may give the device work, and what they read must stay alive.
  virtual void together(Context&, int64_t /*items*/, const std::function<void()>& body) const {
    body();
  }

  virtual void* zeroed_scratch(Context&, int64_t bytes) const = 0;
  virtual void fetch(Context&, std::span<const Snippet>, std::span<char> host) const = 0;
  virtual void store(Context&, std::span<const Snippet>, std::span<const char> host) const = 0;

  // In each pair of items, at least one is contiguous. Both batches must outlive the job. `sums` is
  // empty, or has an element for each item of `to`, for the blob in which that item lies.
  virtual Job copy(Context&, const Batch& from, const Batch& to,
                   std::span<const PageSums> sums = {}) const = 0;

  // Adds the checksum of each item's bytes, in logical order, to its sum. See Note [Checksum].
  virtual void checksum(Context&, const Batch&, std::span<const PageSums> sums) const = 0;

  // Mask and scan, which read each tensor and base once. `item_stats` must start as zeros. The
  // result is private to the back end, and is passed on as `masked`.
  virtual const void* gather_stats(Context&, const Batch&, const Batch* bases,
                                   MaskStats* item_stats) const = 0;

  // Compacts and scatters into each item's blob, and applies Predictor::kBase if the payload has
  // it. Raw payloads are skipped. One result of gather_stats serves any number of calls.
  virtual void pack(Context&, const Batch&, const Batch* bases, const void* masked,
                    std::span<const Payload>) const = 0;

  // Like gather_stats and pack, for the steps of an encoding without padding. Both stay in bounds
  // whatever the steps hold.
  virtual LongCounts count_longs(Context&, const Entries&, const EntryIndex&) const = 0;
  virtual void pack_steps(Context&, const Entries&, const EntryIndex&, const Payload&) const = 0;

  // Sums the steps or the bits of blobs, which may hold any bytes. `reaches` must start as zeros.
  // The result is private to the back end.
  virtual const void* locate(Context&, std::span<const Payload>, Reach* reaches) const = 0;

  // Writes each item from its blob, and skips raw blobs. Deltas stay in bounds whatever they hold.
  // A blob that is not a delta must be the only one, must have been checked, and must have a
  // contiguous item.
  virtual Job unpack(Context&, std::span<const Payload>, const void* located,
                     const Batch& out) const = 0;

  // Writes the steps of a stored encoding as int32 or int64.
  virtual void unpack_steps(Context&, const Payload&, const void* located,
                            const Column& steps) const = 0;

  // The kernels below are for version 2. See Note [Streams] in streams.h.

  // Is called after gather_stats, and sets `third_values` for the items with more than two distinct
  // values. The search of an item stops at the first such value.
  virtual void find_third_values(Context&, const Batch&, MaskStats* item_stats) const = 0;

  // These three change the values and codes of the payloads that use their predictor, and stay in
  // bounds whatever the payloads hold. `faults` has a word for each payload, which an invalid move
  // sets.
  virtual void predict_from_bases(Context&, std::span<const Payload>, const void* located,
                                  const Batch& bases, Direction) const = 0;
  virtual void predict_rows(Context&, std::span<const Payload>, int width, Direction,
                            uint64_t* faults) const = 0;
  virtual void alternate(Context&, std::span<const Payload>, int width) const = 0;

  // Finds how to store each chunk, and adds its size to its blob's `bytes`, which are on the host.
  // It waits for the device. The result is private to the back end.
  virtual const void* measure_chunks(Context&, std::span<const Streams>, int64_t* bytes) const = 0;

  // Writes the chunks and their sizes, for the blobs whose `chunks` are not null.
  virtual void write_chunks(Context&, std::span<const Streams>, const void* measured) const = 0;

  // Fills the streams from chunks that may hold anything. Sets a blob's fault if one is invalid.
  virtual void read_chunks(Context&, std::span<const Streams>, uint64_t* faults) const = 0;

  // The rest is for messages. See message.h.

  // Writes the head, and then the sum of words into it.
  virtual void seal_message(Context&, const Message&, std::span<const char> host_head) const = 0;

  // Fills `host` with the words that the MessageReader writes.
  virtual void fetch_message(Context&, MessageReader, std::span<uint64_t> host) const = 0;

  // Writes the position of each value of checked deltas. See Note [Cells] in cells.h.
  virtual void list_places(Context&, std::span<const Payload>, const void* located,
                           std::span<uint32_t* const> places) const = 0;

  // Runs one pass of SelectChunk over at least one chunk. The pass that counts waits.
  virtual void select_changes(Context&, std::span<const Selection>, std::span<const Range>,
                              std::span<uint32_t> host_numbers, bool writes) const = 0;

  // Adds to the sums of cells that do not overlap, and takes their changes through the pass. Both
  // lists must outlive the job.
  virtual Job visit_cells(Context&, std::span<const Cell>, std::span<const Axis>, Pass) const = 0;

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
