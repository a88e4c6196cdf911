// Reduces the slices of each run. See Note [Partial results] in core/segments/reduction.h.
#include <algorithm>

#include "cpu/segments/blocks.h"
#include "cpu/segments/kernels.h"

namespace rle::cpu {
namespace {

using Pass = ReductionPass<10>;

// How many numbers are combined before they are widened.
constexpr int kNarrowSlices = 32;

template <class Reducer>
class BlockReducer {
 public:
  using Number = typename Reducer::Number;
  using Wide = typename Reducer::Wide;

  BlockReducer(const Pass& pass, Reducer reducer, Wide* partials, const Block& block)
      : pass_(pass),
        reducer_(reducer),
        partials_(partials + block.unit),
        block_(block),
        from_(pass.reduction.from.data),
        to_(pass.reduction.to.data),
        first_(pass.reduction.from.offset(block.unit)),
        apart_(pass.reduction.from.stride),
        stride_(pass.reduction.from.layout.strides[0]),
        size_(pass.reduction.from.size) {}

  void run() const {
    const Slices& to = pass_.reduction.to;
    const int64_t first = to.offset(block_.unit);
    const int64_t stride = to.layout.strides[0];
    constexpr Constant<1> kOne;
    for (int64_t task = block_.begin; task < block_.end; ++task) {
      const Pass::Range range = pass_.range(task);
      const int64_t out = first + task * to.stride;
      if (!range.needed) {
        for (int unit = 0; pass_.last && unit < block_.units; ++unit) {
          reducer_.store_zero(to_, out + unit * stride);
        }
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

  // Several sums at once, since each addition would wait for the one before.
  template <class Stride>
  Wide fold(int64_t index, int64_t count, Stride apart) const {
    constexpr int kLanes = 8;
    Wide total = reducer_.identity();
    while (count >= kLanes) {
      Number lanes[kLanes];
      std::fill_n(lanes, kLanes, reducer_.identity());
      for (int turn = 0; turn < kNarrowSlices && count >= kLanes; ++turn) {
        for (int lane = 0; lane < kLanes; ++lane) {
          lanes[lane] = Reducer::combine(lanes[lane], reducer_.load(from_, index + lane * apart));
        }
        index += kLanes * apart;
        count -= kLanes;
      }
      for (int half = kLanes / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half; ++lane) {
          lanes[lane] = Reducer::combine(lanes[lane], lanes[lane + half]);
        }
      }
      total = Reducer::combine(total, Wide{lanes[0]});
    }
    Number rest = reducer_.identity();
    for (; count > 0; --count, index += apart) {
      rest = Reducer::combine(rest, reducer_.load(from_, index));
    }
    return Reducer::combine(total, Wide{rest});
  }

  void reduce_column(int64_t task, const Pass::Range& range, int unit, int64_t out) const {
    Wide total = reducer_.identity();
    pass_.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      if (!of_chunks) {
        const int64_t index = first_ + unit * stride_ + begin * apart_;
        const Wide own = apart_ == 1 ? fold(index, end - begin, Constant<1>{})
                                     : fold(index, end - begin, apart_);
        total = Reducer::combine(total, own);
      }
      for (int64_t chunk = begin; of_chunks && chunk < end; ++chunk) {
        total = Reducer::combine(total, partials_[chunk * size_ + unit]);
      }
    });
    if (pass_.last) return reducer_.store(to_, out, total, range.end - range.begin);
    partials_of(task)[unit] = total;
  }

  template <class Stride>
  void reduce_lines(int64_t task, const Pass::Range& range, int64_t out, Stride stride,
                    Stride out_stride) const {
    const Reducer reducer = reducer_;
    const char* const from = from_;
    char* const to = to_;
    const int units = block_.units;
    Number narrow[kMaxBlockUnits];
    const auto fold_lines = [&](int64_t begin, int64_t end) {
      int64_t index = first_ + begin * apart_;
      for (int unit = 0; unit < units; ++unit) {
        narrow[unit] = reducer.load(from, index + unit * stride);
      }
      while (++begin < end) {
        index += apart_;
        for (int unit = 0; unit < units; ++unit) {
          narrow[unit] = Reducer::combine(narrow[unit], reducer.load(from, index + unit * stride));
        }
      }
    };
    const int64_t slices = range.end - range.begin;
    const auto store = [&](const auto* results) {
      for (int unit = 0; unit < units; ++unit) {
        reducer.store(to, out + unit * out_stride, results[unit], slices);
      }
    };
    if (slices > 0 && slices <= kNarrowSlices) {
      fold_lines(range.begin, range.end);
      return store(narrow);
    }

    Wide wide[kMaxBlockUnits];
    std::fill_n(wide, units, reducer.identity());
    const auto take = [&](const auto* more) {
      for (int unit = 0; unit < units; ++unit) {
        wide[unit] = Reducer::combine(wide[unit], Wide{more[unit]});
      }
    };
    pass_.walk(range, [&](int64_t begin, int64_t end, bool of_chunks) {
      for (; of_chunks && begin < end; ++begin) take(partials_ + begin * size_);
      for (; begin < end; begin += kNarrowSlices) {
        fold_lines(begin, lesser(begin + kNarrowSlices, end));
        take(narrow);
      }
    });
    if (pass_.last) return store(wide);
    std::copy_n(wide, units, partials_of(task));
  }

  const Pass& pass_;
  Reducer reducer_;
  Wide* partials_;  // Of the block's first unit.
  Block block_;
  const char* from_;
  char* to_;
  int64_t first_;  // The offset of that unit in a slice of `from`.
  int64_t apart_;
  int64_t stride_;
  int64_t size_;
};

}  // namespace

void CpuSegmentKernels::reduce(Context& context, const Reduction& reduction) const {
  with_reducer(reduction, [&]<class Reducer>(Reducer reducer) {
    auto* partials = scratch<typename Reducer::Wide>(context, Pass::partials(reduction));
    Pass::for_each(reduction, [&](const Pass& pass) {
      const int64_t weight = lesser<int64_t>(reduction.from.count / pass.tasks(), 1024) + 1;
      for_each_block(
          context, pass.tasks(), weight, reduction.from, reduction.to,
          [&](const Block& block) { BlockReducer(pass, reducer, partials, block).run(); });
    });
  });
}

}  // namespace rle::cpu
