// Inclusive scans over the device. They read their source twice, and no block waits for another.
#pragma once

#include <type_traits>

#include "cuda/launch.h"

namespace rle::cuda {

// The source of a scan over an array, whose items may be widened on the way.
template <class T, class Result = T>
struct ItemAt {
  const T* items;

  RLE_DEVICE Result operator()(int64_t index) const { return items[index]; }
};

template <class T>
struct StoreAt {
  T* items;

  RLE_DEVICE void operator()(int64_t index, const T& item) const { items[index] = item; }
};

// The output of a scan that also reports the last sum to the host.
struct StoreAndReportTotal {
  int64_t* running;
  int64_t last_tile;
  int64_t* report;

  RLE_DEVICE void operator()(int64_t tile, int64_t total) const {
    running[tile] = total;
    if (tile == last_tile) *report = total;
  }
};

// A thread takes kThreadItems neighbouring items. What a block takes at a time is a strip.
inline constexpr int kThreadItems = 4;
inline constexpr int kStripItems = kThreadItems * kBlockThreads;

// Calls sink(i, combine(source(0), ..., source(i))) for each i below `count`. `source` must not
// read what `sink` writes.
template <class T, class Source, class Combine, class Sink>
struct Scan {
  using Item = T;

  int64_t count;
  Source source;
  Combine combine;
  Sink sink;
  T identity;

  // Scans the items from `begin` to `end` with the whole block, and returns `earlier` combined with
  // them all. The sink is called only if `sinks` is set.
  template <int kThreads>
  RLE_DEVICE T in_block(int64_t begin, int64_t end, T earlier, bool sinks) const {
    RLE_NO_UNROLL
    for (int64_t strip = begin; strip < end; strip += kThreadItems * kThreads) {
      // A short strip is spread over all threads.
      const auto size = static_cast<int>(min_of<int64_t>(end - strip, kThreadItems * kThreads));
      const int each = (size + kThreads - 1) / kThreads;
      const int64_t first = strip + int64_t{thread_index()} * each;
      const int thread_items = min_of(size - thread_index() * each, each);
      T sum = identity;
      for_each_item(thread_items, [&](int item) { sum = combine(sum, source(first + item)); });
      T total;
      sum = block_exclusive_scan<kThreads>(sum, earlier, combine, total);
      earlier = combine(earlier, total);
      for_each_item(sinks ? thread_items : 0, [&](int item) {
        sum = combine(sum, source(first + item));
        sink(first + item, sum);
      });
    }
    return earlier;
  }

 private:
  // Unrolling lets the loads of small items overlap. Large ones would only make the code long.
  template <class Visit>
  RLE_DEVICE static void for_each_item(int thread_items, const Visit& visit) {
    if constexpr (sizeof(T) <= sizeof(Vector)) {
      RLE_UNROLL
      for (int item = 0; item < kThreadItems; ++item) {
        if (item < thread_items) visit(item);
      }
    } else {
      RLE_NO_UNROLL
      for (int item = 0; item < thread_items; ++item) visit(item);
    }
  }
};

template <class Source, class Combine, class Sink, class T>
Scan(int64_t, Source, Combine, Sink, T) -> Scan<T, Source, Combine, Sink>;

// Each block takes a range of one part, and begins with the total of all earlier ranges. For a long
// scan, a first launch leaves each range's own total in `totals`. In a short scan each block reads
// the earlier items itself, which takes less time than a launch.
template <class Scanner>
struct ScanKernel {
  using T = typename Scanner::Item;
  using Shared = NoShared;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentThreads = sizeof(T) <= sizeof(Vector) ? 1024 : 512;

  Scanner scan;
  int64_t range;
  int part_blocks;
  T* totals;
  bool sinks;

  RLE_DEVICE void operator()(Shared& /*shared*/) const {
    const auto block = static_cast<int>(block_index());
    const int part = block / part_blocks;
    const int before = block - part * part_blocks;
    const Scan<T, ItemAt<T>, decltype(scan.combine), StoreAt<T>> of_totals{
        before, {totals}, scan.combine, {totals}, scan.identity};
    const int first_total = sinks && totals != nullptr ? block - before : block;
    T sum = of_totals.template in_block<kThreads>(first_total, block, scan.identity, false);
    const int64_t range_begin = part * scan.count + before * range;
    RLE_NO_UNROLL
    for (int turn = totals != nullptr ? 1 : 0; turn < 2; ++turn) {
      const int64_t end =
          turn == 0 ? range_begin : min_of(range_begin + range, (part + 1) * scan.count);
      sum = scan.template in_block<kThreads>(turn == 0 ? part * scan.count : range_begin, end, sum,
                                             sinks && turn == 1);
    }
    if (!sinks && thread_index() == 0) totals[block] = sum;
  }
};

// With several `parts`, this runs that many scans side by side, whose indices follow each other.
// The order of the combinations depends only on the count.
template <class Scanner>
void run_scan(Context& context, const Scanner& scan, int parts = 1) {
  using T = typename Scanner::Item;
  constexpr int64_t kMostBlocks = 256;
  if (scan.count == 0) return;
  const bool is_long = scan.count > (sizeof(T) <= sizeof(Vector) ? 4 : 2) * kStripItems;
  // Items cost a thread far less than the scan of its block does, so long scans take whole strips.
  const int64_t unit = is_long ? kStripItems : kBlockThreads;
  const int64_t range = unit * ceil_div(scan.count, unit * kMostBlocks);
  const auto part_blocks = static_cast<int>(ceil_div(scan.count, range));
  const int64_t blocks = int64_t{parts} * part_blocks;
  T* totals = is_long ? scratch<T>(context, blocks) : nullptr;
  if (is_long)
    launch(context, blocks, ScanKernel<Scanner>{scan, range, part_blocks, totals, false});
  launch(context, blocks, ScanKernel<Scanner>{scan, range, part_blocks, totals, true});
}

template <class Work, class Scanner>
struct ThenScan : Work {
  Scanner scan;
  BlockCounter counter;
  bool scans;

  RLE_DEVICE void operator()(typename Work::Shared& shared) const {
    Work::operator()(shared);
    if (scans && counter.is_last())
      scan.template in_block<Work::kThreads>(0, scan.count, scan.identity, true);
  }
};

// Launches `work`, on at least one block. If the items are few, its last block scans what it wrote,
// and this returns true. See Note [Last block] in launch.h.
template <class Work, class Scanner>
bool launch_and_scan_few(Context& context, const Work& work, const Scanner& scan) {
  const int64_t blocks = max_of<int64_t>(work.blocks(), 1);
  const bool is_short =
      scan.count <= kBlockThreads || scan.count <= on_all_multiprocessors(tuning::kLastBlockTiles);
  const BlockCounter counter = is_short ? BlockCounter(context, blocks) : BlockCounter();
  launch(context, blocks, ThenScan<Work, Scanner>{work, scan, counter, is_short});
  return is_short;
}

template <class Work, class Scanner>
void launch_and_scan(Context& context, const Work& work, const Scanner& scan) {
  if (!launch_and_scan_few(context, work, scan)) run_scan(context, scan);
}

// Launches the same kernel again, so that it need not be compiled twice.
template <class Scanner, class Work>
void launch_without_scan(Context& context, const Work& work) {
  launch(context, work.blocks(), ThenScan<Work, std::remove_const_t<Scanner>>{work, {}, {}, false});
}

}  // namespace rle::cuda
