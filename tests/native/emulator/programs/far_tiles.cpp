// Runs the real kernels on the last tile of a tensor of more than 2^32 elements, and prints what
// they wrote. The tensors are only address space: a page that nobody touches takes no memory.
#include <sys/mman.h>

#include <iostream>
#include <string>

#include "bare_context.h"
#include "cuda/expand.h"
#include "cuda/mask.h"
#include "cuda/scatter.h"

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

template <class Kernel>
struct OneTile {
  using Shared = typename Kernel::Shared;
  Kernel kernel;
  int64_t tile;

  void operator()(Shared& shared) const { kernel(shared, tile); }
};

template <class Kernel>
void run_last_tile(Context& context, const Kernel& kernel) {
  launch(context, 1, OneTile<Kernel>{kernel, kernel.tiling.tiles - 1});
}

Operand contiguous(Element* data) {
  return {reinterpret_cast<char*>(data), nullptr, nullptr, 0, {1, {kSize}, {1}}};
}

// `earlier` stands for the marks of every other tile.
void encode(Context& context, TileMarks earlier) {
  const Tiling tiling = tiling_on_device(context, Items::uniform(1, kSize), kTileSize);
  auto* x = reserve<Element>(kSize);
  std::ranges::copy(std::initializer_list<Element>{0, 0, 7, 7, 7, 5}, x + kFar);
  auto* bits = reserve<uint32_t>(tiling.words(kWordBits));
  auto* tiles = reserve<TileMarks>(tiling.tiles);
  std::fill_n(tiles, tiling.tiles - 1, earlier);
  run_last_tile(context,
                MaskKernel<Test::kEndsRun, Element>{tiling, Selector::run_ends(Dtype::kUInt8),
                                                    contiguous(x), contiguous(x), bits, tiles});
  const RunningMarks* running = scan_tiles(context, tiles, tiling.tiles);
  const int64_t count = wait_for(context, running + tiling.tiles - 1).count;

  auto* values = reserve<Element>(count);
  auto* lengths = reserve<int64_t>(count);
  const EncodeOutput output{values, lengths, true, count, nullptr, nullptr};
  run_last_tile(
      context, ScatterKernel<Element>{tiling, contiguous(x), Coding::kRuns, bits, running, output});
  print(&count, 1);
  print(values + count - 3, 3);
  print(lengths + count - 3, 3);
}

// The last three of `count` entries have steps, and the others span nothing.
template <template <class> class Kernel>
void decode(Context& context, Coding coding, int64_t count) {
  auto* values = reserve<Element>(count);
  auto* steps = reserve<int64_t>(count);
  std::ranges::copy(std::initializer_list<Element>{9, 7, 5}, values + count - 3);
  const int64_t bias = span_bias(coding);
  std::ranges::copy(std::initializer_list<int64_t>{kFar + 2 - bias, 3 - bias, 1 - bias},
                    steps + count - 3);
  const Entries entries{coding,
                        count,
                        {reinterpret_cast<char*>(values), 1, Dtype::kUInt8},
                        {reinterpret_cast<char*>(steps), 1, Dtype::kInt64},
                        {},
                        {}};
  const int64_t entry_tiles = ceil_div(count, kEntryTileSize);
  auto* running = reserve<StepSum>(entry_tiles);
  running[entry_tiles - 1].total = kSize;

  auto* out = reserve<Element>(kSize);
  const Tiling tiling =
      tiling_on_device(context, Items::uniform(1, kSize), kOutputTileSize<Element>);
  const Line line(entries, EntryIndex{running, nullptr, {}});
  run_last_tile(context, Kernel<Element>{line, tiling, contiguous(out)});
  print(out + kFar, kTail);
}

void run_case(const std::string& name) {
  emulator::BareContext context;
  if (name == "encode_long_run") return encode(context, {0, -1});
  if (name == "encode_many_runs") return encode(context, {kTileSize, kTileSize - 1});
  if (name == "decode_many_runs") return decode<ExpandRunsKernel>(context, Coding::kRuns, kSize);
  if (name == "decode_long_gap") return decode<ExpandSparseKernel>(context, Coding::kSparse, 3);
  throw std::invalid_argument("no case is called " + name);
}

}  // namespace
}  // namespace rle::cuda

int main(int count, char** arguments) try {
  rle::cuda::run_case(count == 2 ? arguments[1] : "");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
