// Sums the elements of each value run: the gradient of decoding.
#include <vector>

#include "cpu/runs/index.h"
#include "cpu/runs/kernels.h"
#include "cpu/staging.h"
#include "cpu/stretches.h"

namespace rle::cpu {
namespace {

constexpr int64_t kBlockElements = 2048;

// A run that began in another thread's share, and this thread's part of its sum.
struct Carried {
  int64_t entry = -1;
  double sums[2] = {0, 0};
};

class Summer {
 public:
  Summer(const Entries& entries, const EntryIndex& index, const Items& items, const Operand& dense,
         Dtype dtype, StagedReader elements, Carried& carried)
      : entries_(entries),
        index_(index),
        items_(items),
        dense_(dense),
        dtype_(dtype),
        reader_(entries, index),
        elements_(elements),
        carried_(carried) {}

  void operator()(int64_t item, int64_t begin, int64_t end) {
    EntryReader::Cursor cursor = reader_.seek(index_, item, begin);
    if (cursor.spent > 0 && cursor.entry < cursor.end) carried_.entry = cursor.entry;
    const ItemView view = dense_.view(items_, item);
    for (; begin < end; begin += kBlockElements) {
      const int64_t size = min_of(kBlockElements, end - begin);
      widen(elements_.read(view, begin, size), size * parts_);
      for (int64_t done = 0; done < size && cursor.entry < cursor.end;) {
        const int64_t left =
            max_of<int64_t>(entries_.steps.integer(cursor.entry), 0) - cursor.spent;
        const int64_t taken = clamped<int64_t>(left, 0, size - done);
        add(cursor.entry, done, taken);
        done += taken;
        cursor.spent = taken < left ? cursor.spent + taken : 0;
        cursor.entry += taken < left ? 0 : 1;
      }
    }
  }

 private:
  void widen(const char* elements, int64_t count) {
    const Dtype real = real_part_of(dtype_);
    for (int64_t index = 0; index < count; ++index) wide_[index] = load_real(elements, index, real);
  }

  void add(int64_t entry, int64_t first, int64_t count) {
    double* sums =
        entry == carried_.entry ? carried_.sums : &entries_.values.at<double>(entry * parts_);
    for (int part = 0; part < parts_; ++part) {
      double sum = 0;
      for (int64_t index = first; index < first + count; ++index)
        sum += wide_[index * parts_ + part];
      sums[part] += sum;
    }
  }

  const Entries& entries_;
  const EntryIndex& index_;
  const Items& items_;
  const Operand& dense_;
  const Dtype dtype_;
  const int parts_ = is_complex(dtype_) ? 2 : 1;
  EntryReader reader_;
  StagedReader elements_;
  Carried& carried_;
  double wide_[2 * kBlockElements];
};

}  // namespace

void CpuRunKernels::sum_runs(Context& context, const Entries& entries, const EntryIndex& index,
                             const Items& items, const Operand& dense, Dtype dtype) const {
  const int threads = parts_for(context, items.elements, 16);
  const StagingBuffers buffers(context, &dense, width_of(dtype), kBlockElements, threads);
  std::vector<Carried> carried(threads);
  // Fixed shares, so that the sums round alike in every call.
  for_each_share(context, items.elements, threads, [&](int thread, int64_t begin, int64_t end) {
    visit_stretches(items, begin, end,
                    Summer(entries, index, items, dense, dtype, StagedReader(buffers, thread),
                           carried[thread]));
  });
  const int parts = is_complex(dtype) ? 2 : 1;
  for (const Carried& run : carried) {
    for (int part = 0; run.entry >= 0 && part < parts; ++part) {
      entries.values.at<double>(run.entry * parts + part) += run.sums[part];
    }
  }
}

}  // namespace rle::cpu
