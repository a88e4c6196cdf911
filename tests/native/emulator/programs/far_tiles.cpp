// Runs the real kernels on the last tile of a tensor of more than 2^32 elements, and prints what
// they wrote: first the kernels for packed tensors, then the others. The tensors are only address
// space: a page that nobody touches takes no memory.
#include <sys/mman.h>

#include <iostream>
#include <string>

#include "bare_context.h"
#include "cuda/pipeline/mask.h"
#include "cuda/runs/expand.h"
#include "cuda/runs/scatter.h"

namespace rle::cuda {
namespace {

using Element = uint8_t;
constexpr int64_t kFar = (int64_t{1} << 32) + (int64_t{1} << 31);
constexpr int64_t kTail = 6;
constexpr int64_t kSize = kFar + kTail;

template <class T>
T* reserve(int64_t count) {
  void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("no address space");
  return static_cast<T*>(memory);
}

template <class T>
void print(const T* values, int64_t count) {
  for (int64_t index = 0; index < count; ++index) std::cout << int64_t{values[index]} << ' ';
  std::cout << '\n';
}

// The first warp runs that task.
template <class Kernel>
struct OneTask : WholeBlocks<Kernel> {
  using Shared = typename Kernel::Shared;
  Kernel kernel;
  int task;

  void operator()(Shared& shared) const {
    if (warp_index() == 0) kernel(shared, task);
  }
};

template <class Kernel>
void run_task(Context& context, int64_t task, const Kernel& kernel) {
  launch(context, 1, OneTask<Kernel>{{}, kernel, static_cast<int>(task)});
}

Tensors contiguous(Context& context, Element* data, bool packed) {
  const Operand operand{reinterpret_cast<char*>(data), nullptr, nullptr, 0, {1, {kSize}, {1}}};
  return tensors_on_device(context, Items::uniform(1, kSize), operand, sizeof(Element), packed);
}

constexpr int kTileSize = kMaxTileSize<Element>;

// `earlier` stands for the marks of every other tile.
template <bool kPacked>
void encode(Context& context, TileMarks earlier) {
  const WarpTiling tiling = warp_tiling(context, Items::uniform(1, kSize), kTileSize);
  auto* elements = reserve<Element>(kSize);
  std::ranges::copy(std::initializer_list<Element>{0, 0, 7, 7, 7, 5}, elements + kFar);
  const Tensors x = contiguous(context, elements, kPacked);
  const auto vectors = static_cast<int64_t>(Records::vectors_for(kSize));
  const Records records{reserve<Vector>(vectors + 1), sizeof(Element)};
  auto* tiles = reserve<TileMarks>(tiling.tiles);
  std::fill_n(tiles, tiling.tiles - 1, earlier);
  run_task(context, tiling.tiles - 1,
           MaskKernel<Predicate::kEndsRun, Element, kPacked>{
               tiling, Selector::run_ends(Dtype::kUInt8), x, x, records, tiles});
  MarkReport report{};
  const ScannedMarks marks =
      scan_in_ranges(context, tiling, tiles, reserve<RunningMarks>(tiling.tiles), &report);
  const int64_t count = report.count;

  auto* values = reserve<Element>(count);
  auto* lengths = reserve<int64_t>(count);
  const EncodeOutput output{values, lengths, true, count, nullptr, nullptr};
  run_task(context, 0,  // Scatter begins with the last tile.
           ScatterKernel<Element, kPacked>{
               tiling, x, span_bias(Coding::kRuns), records, marks, {output, 1}});
  print(&count, 1);
  print(values + count - 3, 3);
  print(lengths + count - 3, 3);
}

// The last three of `count` entries have steps, and the others span nothing.
template <Coding kCoding, bool kPacked>
void decode(Context& context, int64_t count) {
  auto* values = reserve<Element>(count);
  auto* steps = reserve<int64_t>(count);
  std::ranges::copy(std::initializer_list<Element>{9, 7, 5}, values + count - 3);
  const int64_t bias = span_bias(kCoding);
  std::ranges::copy(std::initializer_list<int64_t>{kFar + 2 - bias, 3 - bias, 1 - bias},
                    steps + count - 3);
  const Entries entries{kCoding,
                        count,
                        {reinterpret_cast<char*>(values), 1, Dtype::kUInt8},
                        {reinterpret_cast<char*>(steps), 1, Dtype::kInt64},
                        {},
                        {}};
  const int64_t entry_tiles = ceil_div(count, kEntryTileSize);
  auto* running = reserve<StepSum>(entry_tiles);
  running[entry_tiles - 1].total = kSize;
  auto* kinds = reserve<StepKind>(entry_tiles);
  kinds[entry_tiles - 1] = StepKind::kAny;

  auto* out = reserve<Element>(kSize);
  const WarpTiling tiling =
      warp_tiling(context, Items::uniform(1, kSize), kOutputTileSize<Element>);
  const IndexedEntries index{{entries}, running, kinds, nullptr, static_cast<int>(entry_tiles)};
  run_task(
      context, tiling.tiles - 1,
      ExpandKernel<kCoding, Element, kPacked>{index, tiling, contiguous(context, out, kPacked)});
  print(out + kFar, kTail);
}

template <bool kPacked>
void run_case(const std::string& name) {
  emulator::BareContext context;
  if (name == "encode_long_run") return encode<kPacked>(context, {0, -1});
  if (name == "encode_many_runs") return encode<kPacked>(context, {kTileSize, kTileSize - 1});
  if (name == "decode_many_runs") return decode<Coding::kRuns, kPacked>(context, kSize);
  if (name == "decode_long_gap") return decode<Coding::kSparse, kPacked>(context, 3);
  throw std::invalid_argument("no case is called " + name);
}

}  // namespace
}  // namespace rle::cuda

int main(int count, char** arguments) try {
  rle::cuda::run_case<true>(count == 2 ? arguments[1] : "");
  rle::cuda::run_case<false>(arguments[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
