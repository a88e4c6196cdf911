// Runs each family's CPU kernels once on the elements of standard input, for instructions.py.
// Arguments: the instruction set, the family, and the width of an element.
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "../tests/native/host_context.h"
#include "core/blob/reader.h"
#include "core/blob/writer.h"
#include "cpu/backend.h"
#include "cpu/simd/instruction_set.h"

// Its name shows in the trace, before and after each step.
extern "C" [[gnu::noinline]] void rle_step_border() { asm volatile(""); }

namespace {

using namespace rle;

struct Input {
  HostContext context{1};
  Dtype dtype;
  int64_t size;
  Operand elements;
  Operand out;  // Room for as many.

  int width() const { return width_of(dtype); }
  Items items() const { return Items::uniform(1, size); }
  char* room(int64_t bytes) { return static_cast<char*>(context.allocate(bytes)); }
};

void run_runs(Input& in, Coding coding) {
  const RunKernels& kernels = cpu::backend().runs;
  const Selector selector =
      coding == Coding::kRuns ? Selector::run_ends(in.dtype) : Selector::nonzero(in.dtype);
  const EncodeTask task{coding,       selector,     in.items(), in.width(),
                        &in.elements, &in.elements, nullptr};
  const Marks marks = kernels.mark(in.context, task, true);
  const Column values{in.room(marks.count * in.width()), 1, in.dtype};
  const Column steps{in.room(marks.count * 4), 1, Dtype::kInt32};
  kernels.emit(in.context, task, marks,
               {values.data, steps.data, false, marks.count, nullptr, nullptr});
  rle_step_border();
  const Entries entries{coding, marks.count, values, steps, {}, {}};
  const EntryIndex index = kernels.index(in.context, entries, in.items(), true);
  kernels.expand(in.context, entries, index, in.items(), in.out);
}

void run_blobs(Input& in) {
  const blob::Kernels& kernels = cpu::backend().blobs;
  blob::Snippet bytes{};
  const blob::Output output{true, [&](int64_t size) {
                              bytes = {in.room(size), size};
                              return bytes.data;
                            }};
  const blob::Source source{{&in.size, 1}, in.dtype, &in.elements};
  write_tensors(kernels, in.context, {&source, 1}, output);
  rle_step_border();
  blob::Reader reader(kernels, in.context);
  reader.add(bytes.data, bytes.size, fetch_heads(kernels, in.context, {&bytes, 1})[0]);
  reader.check(true);
  reader.read_into({{&in.out}})();
}

void run_coco(Input& in) {
  const coco::Kernels& kernels = cpu::backend().coco;
  constexpr int64_t kColumns = 256;
  const coco::Pixels pixels{in.elements.data, 1, in.size / kColumns, kColumns, 0, kColumns, 1};
  int64_t offsets[2];
  uint32_t* edges = nullptr;
  kernels.encode(
      in.context, pixels, coco::Foreground::nonzero(in.dtype), offsets,
      [&](int64_t count) { return edges = reinterpret_cast<uint32_t*>(in.room(count * 4)); });
  rle_step_border();
  const coco::MaskList masks{edges, offsets[1], offsets, 1};
  kernels.decode(in.context, masks, pixels.height, kColumns,
                 reinterpret_cast<uint8_t*>(in.out.data));
}

void run_topk(Input& in) {
  const Segment segment{0, in.size, in.size / 100, 0};
  const Dtype dtype = in.width() == 4 ? Dtype::kFloat32 : Dtype::kFloat64;
  cpu::backend().topk.select(
      in.context,
      {in.elements.data, dtype, {&segment, 1}, reinterpret_cast<int64_t*>(in.out.data)});
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) return 2;
  cpu::use_instruction_set(arguments[1]);
  const std::string_view family = arguments[2];
  constexpr int64_t kMostBytes = 1 << 20;
  Input in{.dtype = unsigned_of(std::stoi(arguments[3])), .size = 0, .elements = {}, .out = {}};
  char* data = in.room(kMostBytes);
  in.size = static_cast<int64_t>(std::fread(data, in.width(), kMostBytes / in.width(), stdin));
  in.elements = {.data = data, .layout = {1, {in.size}, {1}}};
  in.out = {.data = in.room(kMostBytes), .layout = in.elements.layout};

  rle_step_border();
  if (family == "value") run_runs(in, Coding::kRuns);
  if (family == "sparse") run_runs(in, Coding::kSparse);
  if (family == "blob") run_blobs(in);
  if (family == "coco") run_coco(in);
  if (family == "top-k") run_topk(in);
  rle_step_border();
}
