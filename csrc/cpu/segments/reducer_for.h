// Implements BlockKernels in plain loops, which the compiler vectorizes for each instruction set.
// See Note [Partial results] in core/segments/reduction.h.
#pragma once

#include <algorithm>

#include "cpu/prefetch.h"
#include "cpu/segments/reducer.h"
#include "cpu/simd/target.h"

RLE_SIMD_BEGIN

// How many numbers are combined before they are widened.
inline constexpr int kNarrowSlices = 32;

template <class Reducer>
class BlockReducer {
 public:
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;

  BlockReducer(const ReducePass& pass, Reducer reducer, Wide* partials, const Block& block)
      : pass_(pass),
        reducer_(reducer),
        partials_(partials + block.unit),
        block_(block),
        from_(pass.reduction.from.data),
        to_(pass.reduction.to.data),
        first_(pass.reduction.from.offset(block.unit)),
        slice_stride_(pass.reduction.from.stride),
        stride_(pass.reduction.from.layout.strides[0]),
        size_(pass.reduction.from.size),
        ahead_(ceil_div(4096, int64_t{block.units} * pass.reduction.from.width) * slice_stride_ *
               pass.reduction.from.width) {}

  void run() const {
    const Slices& to = pass_.reduction.to;
    const int64_t first = to.offset(block_.unit);
    const int64_t stride = to.layout.strides[0];
    constexpr Constant<1> kOne;
    // Short runs of neighbouring numbers take so little time that a call would show.
    const bool single = pass_.last && block_.units == 1 && slice_stride_ == 1;
    const int64_t count = pass_.reduction.from.count;
    for (int64_t task = block_.begin; task < block_.end; ++task) {
      const ReducePass::Range range = pass_.range(task);
      const int64_t out = first + task * to.stride;
      if (!range.needed) {
        for (int unit = 0; pass_.last && unit < block_.units; ++unit) {
          reducer_.store_zero(to_, out + unit * stride);
        }
      } else if (single && range.end - range.begin < ReducePass::kChunk) {
        const int64_t slices = range.end - range.begin;
        reducer_.store(to_, out, fold(first_ + range.begin, slices, count - range.begin, kOne),
                       slices);
      } else if (block_.units < 4) {
        for (int unit = 0; unit < block_.units; ++unit) {
          reduce_column(task, range, unit, out + unit * stride);
        }
      } else if (stride_ == 1 && stride == 1) {
        reduce_lines(task, range, out, kOne, kOne);
      } else {
        reduce_lines(task, range, out, stride_, stride);
      }
    }
  }

 private:
  Wide* partials_of(int64_t task) const {
    return partials_ + (pass_.first_chunk(pass_.level) + task) * size_;
  }

  // Combines `count` slices of one unit in several lanes, since each addition would wait for the
  // one before. Up to `readable` slices may be read, which spares a short run a loop for its tail.
  template <class Stride>
  [[gnu::always_inline]] Wide fold(int64_t index, int64_t count, int64_t readable,
                                   Stride slice_stride) const {
    constexpr int kLanes = 16;
    constexpr int kStep = 2 * kLanes;
    const Reducer reducer = reducer_;
    const char* const from = from_;
    Wide total = reducer.identity();
    while (count > 0 && readable >= kStep) {
      Number lanes[kLanes];
      for (Number& lane : lanes) lane = reducer.identity();
      for (int turn = 0; turn < kNarrowSlices / 2 && count > 0 && readable >= kStep; ++turn) {
        const auto left = static_cast<int>(min_of<int64_t>(count, kStep));
        for (int half = 0; half < kStep; half += kLanes) {
#pragma GCC unroll 1
          for (int lane = 0; lane < kLanes; ++lane) {
            const Number number = reducer.load(from, index + (half + lane) * slice_stride);
            lanes[lane] = Reducer::combine(lanes[lane],
                                           chosen(half + lane < left, number, reducer.identity()));
          }
        }
        index += kStep * slice_stride;
        count -= kStep;
        readable -= kStep;
      }
      total = Reducer::combine(total, Wide{across<kLanes>(lanes)});
    }
    Number rest = reducer.identity();
    for (; count > 0; --count, index += slice_stride)
      rest = Reducer::combine(rest, reducer.load(from, index));
    return Reducer::combine(total, Wide{rest});
  }

  template <int kLanes>
  [[gnu::always_inline]] static Number across(const Number* lanes) {
    if constexpr (kLanes == 1) {
      return lanes[0];
    } else {
      Number halved[kLanes / 2];
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes / 2; ++lane) {
        halved[lane] = Reducer::combine(lanes[lane], lanes[lane + kLanes / 2]);
      }
      return across<kLanes / 2>(halved);
    }
  }

  [[gnu::noinline]] void reduce_column(int64_t task, const ReducePass::Range& range, int unit,
                                       int64_t out) const {
    Wide total = reducer_.identity();
    pass_.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      if (!of_chunks) {
        const int64_t index = first_ + unit * stride_ + begin * slice_stride_;
        const int64_t count = end - begin;
        const Wide partial =
            slice_stride_ == 1
                ? fold(index, count, pass_.reduction.from.count - begin, Constant<1>{})
                : fold(index, count, count, slice_stride_);
        total = Reducer::combine(total, partial);
      }
      for (int64_t chunk = begin; of_chunks && chunk < end; ++chunk) {
        total = Reducer::combine(total, partials_[chunk * size_ + unit]);
      }
    });
    if (pass_.last) return reducer_.store(to_, out, total, range.end - range.begin);
    partials_of(task)[unit] = total;
  }

  // The loops over units take everything by value, or the compiler would have to assume that their
  // stores change it.
  template <class Stride>
  static void fold_line(Reducer reducer, const char* from, int64_t index, Stride stride, int units,
                        Number* __restrict totals) {
    for (int unit = 0; unit < units; ++unit) {
      totals[unit] = Reducer::combine(totals[unit], reducer.load(from, index + unit * stride));
    }
  }

  template <class T>
  static void take_line(const T* line, int units, Wide* __restrict totals) {
    for (int unit = 0; unit < units; ++unit) {
      totals[unit] = Reducer::combine(totals[unit], Wide{line[unit]});
    }
  }

  template <class T, class Stride>
  static void store_line(Reducer reducer, const T* totals, int64_t slices, int units,
                         char* __restrict to, int64_t index, Stride stride) {
    for (int unit = 0; unit < units; ++unit) {
      reducer.store(to, index + unit * stride, totals[unit], slices);
    }
  }

  template <class Stride>
  void fold_lines(int64_t begin, int64_t end, Stride stride, Number* totals) const {
    const int64_t width = pass_.reduction.from.width;
    const int64_t bytes = stride == 1 ? block_.units * width : 0;
    std::fill_n(totals, block_.units, reducer_.identity());
    for (int64_t index = first_ + begin * slice_stride_; begin < end;
         ++begin, index += slice_stride_) {
      const char* line = from_ + index * width;
      for (int64_t byte = 0, ahead = ahead_; byte < bytes; byte += 64)
        prefetch_ahead(line + byte, ahead);
      fold_line(reducer_, from_, index, stride, block_.units, totals);
    }
  }

  template <class Stride>
  [[gnu::noinline]] void reduce_lines(int64_t task, const ReducePass::Range& range, int64_t out,
                                      Stride stride, Stride out_stride) const {
    const int units = block_.units;
    const int64_t slices = range.end - range.begin;
    alignas(64) Number narrow[kMaxBlockUnits];
    if (slices <= kNarrowSlices) {
      fold_lines(range.begin, range.end, stride, narrow);
      return store_line(reducer_, narrow, slices, units, to_, out, out_stride);
    }

    alignas(64) Wide wide[kMaxBlockUnits];
    std::fill_n(wide, units, reducer_.identity());
    pass_.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      for (; of_chunks && begin < end; ++begin) take_line(partials_ + begin * size_, units, wide);
      for (; begin < end; begin += kNarrowSlices) {
        fold_lines(begin, min_of(begin + kNarrowSlices, end), stride, narrow);
        take_line(narrow, units, wide);
      }
    });
    if (pass_.last) return store_line(reducer_, wide, slices, units, to_, out, out_stride);
    std::copy_n(wide, units, partials_of(task));
  }

  const ReducePass& pass_;
  Reducer reducer_;
  Wide* partials_;  // The partial results of the block's first unit.
  Block block_;
  const char* from_;
  char* to_;
  int64_t first_;  // The offset of that unit in a slice of `from`.
  int64_t slice_stride_;
  int64_t stride_;
  int64_t size_;
  int64_t ahead_;  // How far to prefetch, in bytes: whole slices.
};

// Sums of lengths are common enough for an instance whose loads the compiler can vectorize.
struct Int32Sum : IntegerReducer<true> {
  static Number load(const char* data, int64_t index) {
    return static_cast<Number>(int64_t{reinterpret_cast<const int32_t*>(data)[index]});
  }
};

class BlockKernelsFor final : public BlockKernels {
 public:
  void reduce(const ReducePass& pass, void* partials, const Block& block) const override {
    if (pass.reduction.op == ReduceOp::kSum && pass.reduction.dtype == Dtype::kInt32) {
      const Int32Sum reducer{IntegerReducer<true>::of(ReduceOp::kSum, Dtype::kInt32)};
      return BlockReducer(pass, reducer, static_cast<uint64_t*>(partials), block).run();
    }
    with_reducer(pass.reduction, [&]<class Reducer>(Reducer reducer) {
      BlockReducer(pass, reducer, static_cast<typename Reducer::Wide*>(partials), block).run();
    });
  }
};

RLE_SIMD_END
