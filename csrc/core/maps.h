// Note [Maps]
// A map is a step that treats each index by itself, and is light beside the kernels around it. It
// is written once, as a struct with operator()(index), and each back end runs it as it is.
#pragma once

#include <variant>

#include "core/blob/sample.h"
#include "core/coco/sampling.h"
#include "core/context.h"
#include "core/segments/maps.h"
#include "core/selector.h"
#include "core/topk/maps.h"

namespace rle {
namespace maps {

struct Fill {
  int64_t* numbers;
  int64_t number;

  RLE_HOST_DEVICE void operator()(int64_t index) const { numbers[index] = number; }
};

// Runs for a single index. It writes a selector's magnitude limit, and then the bits of its
// threshold.
struct ReadThreshold {
  Selector selector;
  int64_t* numbers;

  RLE_HOST_DEVICE void operator()(int64_t /*index*/) const {
    numbers[0] = static_cast<int64_t>(selector.constant().low);
    numbers[1] = same_bits<int64_t>(selector.threshold.load());
  }
};

using Any = std::variant<Fill, ReadThreshold, KeepEntries, StepsBetween, ListBoundaries, FlagWindow,
                         MergeEnds, NumberPieces, FindElements, MagnitudeKeys, EntriesAt,
                         FlagSlicesAt, AlignRois, SamplePoints, SamplePairs>;

}  // namespace maps

class MapKernels {
 public:
  // Calls map(0) to map(count - 1), in any order. Never waits.
  virtual void run(Context&, int64_t count, const maps::Any& map) const = 0;

  // Never waits.
  virtual void fill(Context&, void* device, uint8_t byte, int64_t bytes) const = 0;

  // Waits for the device.
  virtual void fetch(Context&, void* host, const void* device, int64_t bytes) const = 0;

 protected:
  ~MapKernels() = default;
};

}  // namespace rle
