// Note [Partial results]
// One run may hold nearly all slices, so a task for each run would leave the device idle. Instead,
// level 1 reduces each aligned chunk of slices that lies wholly within a run, level 2 each such
// chunk of level 1, and so on. A run then takes fewer than two chunks' worth from each level. Every
// element is read once, and the order of the additions depends on nothing but the bounds.
#pragma once

#include <limits>
#include <type_traits>

#include "core/segments/bounds.h"
#include "core/segments/slices.h"

namespace rle {

// Saved programs hold these numbers.
enum class ReduceOp : uint8_t { kSum = 0, kMean = 1, kMax = 2, kMin = 3 };

// Slice i of `to` becomes the reduction of the slices of `from` that entry i covers, or zeros if
// that entry is padding.
struct Reduction {
  ReduceOp op;
  // The dtype of a unit of `from`: bool, an integer, or a real float of 16 bits or more.
  Dtype dtype;
  Slices from;
  Slices to;  // Has the same dtype, except that a sum of integers is int64.
  Bounds bounds;
};

// How numbers are read, combined and written. A few are combined as Number, and more as Wide. A
// minimum is the maximum of flipped numbers.
template <Dtype kDtype, bool kSum>
struct RealReducer {
  using Number = std::conditional_t<kDtype == Dtype::kFloat64, double, float>;
  using Wide = std::conditional_t<kSum, double, Number>;
  using Stored = std::conditional_t<width_of(kDtype) == 2, uint16_t, Number>;

  ReduceOp op;

  RLE_HOST_DEVICE Number identity() const {
    return kSum ? Number{0} : -std::numeric_limits<Number>::infinity();
  }

  RLE_HOST_DEVICE Number load(const char* data, int64_t index) const {
    return number_of(reinterpret_cast<const Stored*>(data)[index]);
  }

  RLE_HOST_DEVICE Number number_of(Stored stored) const {
    if constexpr (kDtype == Dtype::kFloat16) {
      return flipped(float16_to_float(stored));
    } else if constexpr (kDtype == Dtype::kBFloat16) {
      return flipped(bfloat16_to_float(stored));
    } else {
      return flipped(stored);
    }
  }

  template <class T>
  RLE_HOST_DEVICE static T combine(T a, T b) {
    if constexpr (kSum) return a + b;
    return chosen((b > a) | (b != b), b, a);  // NOLINT(misc-redundant-expression): NaN wins.
  }

  template <class T>
  RLE_HOST_DEVICE void store(char* data, int64_t index, T result, int64_t slices) const {
    if constexpr (kSum) result /= static_cast<T>(op == ReduceOp::kMean ? slices : 1);
    const Number number = flipped(static_cast<Number>(result));
    Stored& stored = reinterpret_cast<Stored*>(data)[index];
    if constexpr (kDtype == Dtype::kFloat16) {
      stored = float_to_float16(number);
    } else if constexpr (kDtype == Dtype::kBFloat16) {
      stored = float_to_bfloat16(number);
    } else {
      stored = number;
    }
  }

  RLE_HOST_DEVICE void store_zero(char* data, int64_t index) const {
    reinterpret_cast<Stored*>(data)[index] = 0;
  }

  RLE_HOST_DEVICE Number flipped(Number number) const {
    return kSum ? number : number * (op == ReduceOp::kMin ? Number{-1} : Number{1});
  }
};

// Integers of all widths share one instance. Flipping bits makes them order as unsigned ones do.
template <bool kSum>
struct IntegerReducer {
  using Number = uint64_t;
  using Wide = uint64_t;

  Dtype dtype;
  Dtype result;
  uint64_t mask;
  uint64_t flips;

  static IntegerReducer of(ReduceOp op, Dtype dtype) {
    if (kSum) return {dtype, Dtype::kInt64, ~uint64_t{0}, 0};
    const uint64_t mask = dtype == Dtype::kBool ? 1 : ~uint64_t{0} >> (64 - 8 * width_of(dtype));
    const uint64_t sign = dtype >= Dtype::kInt8 ? mask / 2 + 1 : 0;
    return {dtype, dtype, mask, op == ReduceOp::kMin ? sign ^ mask : sign};
  }

  RLE_HOST_DEVICE Number identity() const { return 0; }

  // The dtype to load as, so that no uint64 is clamped.
  RLE_HOST_DEVICE Dtype exact_dtype() const {
    return dtype == Dtype::kUInt64 ? Dtype::kInt64 : dtype;
  }

  RLE_HOST_DEVICE Number load(const char* data, int64_t index) const {
    return number_of(load_integer(data, index, exact_dtype()));
  }

  RLE_HOST_DEVICE Number number_of(int64_t integer) const {
    return (static_cast<uint64_t>(integer) & mask) ^ flips;
  }

  RLE_HOST_DEVICE static uint64_t combine(uint64_t a, uint64_t b) {
    return kSum ? a + b : max_of(a, b);
  }

  RLE_HOST_DEVICE void store(char* data, int64_t index, uint64_t number, int64_t /*slices*/) const {
    Column{data, 1, result}.set_integer(index, static_cast<int64_t>(number ^ flips));
  }

  RLE_HOST_DEVICE void store_zero(char* data, int64_t index) const { store(data, index, flips, 0); }
};

// Calls body(reducer).
template <class Body>
[[gnu::always_inline]] inline void with_reducer(const Reduction& reduction, const Body& body) {
  const ReduceOp op = reduction.op;
  const auto choose = [&]<bool kSum>() __attribute__((always_inline)) {
    switch (reduction.dtype) {
      case Dtype::kFloat16:
        return body(RealReducer<Dtype::kFloat16, kSum>{op});
      case Dtype::kBFloat16:
        return body(RealReducer<Dtype::kBFloat16, kSum>{op});
      case Dtype::kFloat32:
        return body(RealReducer<Dtype::kFloat32, kSum>{op});
      case Dtype::kFloat64:
        return body(RealReducer<Dtype::kFloat64, kSum>{op});
      default:
        return body(IntegerReducer<kSum>::of(op, reduction.dtype));
    }
  };
  op <= ReduceOp::kMean ? choose.template operator()<true>() : choose.template operator()<false>();
}

// One level's tasks: its chunks, or after the last level the entries. A chunk has 2^kBits slices.
template <int kBits>
struct ReductionPass {
  static constexpr int kChunk = 1 << kBits;

  Reduction reduction;
  int level;  // From 1 on. The levels below it are complete.
  bool last;

  // Calls run(pass) for each pass in turn.
  template <class Run>
  static void for_each(const Reduction& reduction, const Run& run) {
    ReductionPass pass{reduction, 1, false};
    for (; pass.tasks() > 1; ++pass.level) run(pass);
    pass.last = true;
    run(pass);
  }

  // The chunks of all levels lie end to end, with a partial result for each unit of a slice.
  static int64_t partials(const Reduction& reduction) {
    const int64_t chunks = reduction.from.count >> kBits;
    return chunks > 1 ? (chunks + chunks / (kChunk - 1)) * reduction.from.size : 0;
  }

  RLE_HOST_DEVICE int64_t chunks(int of_level) const {
    return of_level * kBits < 63 ? reduction.from.count >> of_level * kBits : 0;
  }

  RLE_HOST_DEVICE int64_t first_chunk(int of_level) const {
    int64_t first = 0;
    for (int below = 1; below < of_level; ++below) first += chunks(below);
    return first;
  }

  RLE_HOST_DEVICE int64_t tasks() const { return last ? reduction.bounds.count : chunks(level); }

  struct Range {
    int64_t begin;
    int64_t end;
    bool needed;  // False for padding, and for a chunk in which a run ends.
  };

  RLE_HOST_DEVICE Range range(int64_t task) const {
    const Bounds& bounds = reduction.bounds;
    if (last) {
      const int64_t begin = clamped<int64_t>(bounds.begins[task], 0, reduction.from.count);
      return {begin, clamped(bounds.ends[task], begin, reduction.from.count),
              bounds.begins[task] != kNowhere};
    }
    const int64_t begin = task << level * kBits;
    const int64_t end = (task + 1) << level * kBits;
    const int64_t number = bounds.covering(begin, 0, bounds.count);
    return {begin, end, number > 0 && bounds.ends[number - 1] >= end};
  }

  // Covers a range with calls of visit(begin, end, of_chunks): for slices, or for chunks by their
  // place among those of all levels.
  template <class Visit>
  RLE_HOST_DEVICE void walk(const Range& range, const Visit& visit) const {
    int64_t begin = range.begin;
    int64_t end = range.end;
    for (int below = 0; begin < end; ++below) {
      const int64_t low = (begin + kChunk - 1) >> kBits;
      const int64_t high = end >> kBits;
      const bool climbs = low < high && below + 1 < level;
      const int64_t first = first_chunk(below);
      for (int side = 0; side <= (climbs ? 1 : 0); ++side) {
        const int64_t from = side == 0 ? begin : high << kBits;
        const int64_t to = side == 0 && climbs ? low << kBits : end;
        if (from < to) visit(first + from, first + to, below > 0);
      }
      begin = low;
      end = climbs ? high : low;
    }
  }
};

}  // namespace rle
