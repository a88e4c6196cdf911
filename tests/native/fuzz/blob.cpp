// Any bytes are either refused or decoded in bounds, and any tensor survives a round trip.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "../host_context.h"
#include "core/blob/reader.h"
#include "core/blob/writer.h"
#include "cpu/backend.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"

namespace {

using namespace rle;
using Bytes = std::vector<char>;

constexpr int64_t kMaxBytes = 1 << 20;
constexpr int kThreads = 3;

void require(bool holds) {
  if (!holds) std::abort();
}

// Deals out the fuzzer's input: numbers from its front, and then the rest.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(reinterpret_cast<const char*>(data), size) {}

  int64_t number(size_t bytes) {
    uint64_t taken = 0;
    bytes = std::min(bytes, rest_.size());
    std::copy_n(rest_.begin(), bytes, reinterpret_cast<char*>(&taken));
    rest_ = rest_.subspan(bytes);
    return static_cast<int64_t>(taken);
  }
  Dtype dtype() { return static_cast<Dtype>(number(1) % kDtypeCount); }
  Bytes rest() const { return {rest_.begin(), rest_.end()}; }

 private:
  std::span<const char> rest_;
};

Operand flat(Bytes& bytes, int64_t size) {
  return {.data = bytes.data(), .layout = {1, {size}, {1}}};
}

// Gives the dense bytes, patched over `dense` for a delta, or the values of an encoding.
Bytes decode(Bytes bytes, Bytes dense = {}) {
  HostContext context(kThreads);
  const blob::Kernels& kernels = cpu::backend().blobs;
  const blob::Snippet whole{bytes.data(), std::ssize(bytes)};
  blob::Reader reader(kernels, context);
  const blob::Header& header =
      reader.add(whole.data, whole.size, fetch_heads(kernels, context, {&whole, 1})[0]);
  check_dense_size(header, kMaxBytes);
  const int width = width_of(header.dtype);
  const bool has_base = !dense.empty();
  dense.resize(header.elements * width);
  const Operand out = flat(dense, header.elements);
  const Operand* outs[] = {&out};
  // A delta must be safe to write without its check.
  const bool writes_first = header.kind == blob::Kind::kDelta && !has_base;
  if (writes_first) reader.read_into(outs)();
  reader.check(std::span(outs, has_base ? 1 : 0));
  if (header.kind == blob::Kind::kRuns || header.kind == blob::Kind::kSparseRuns) {
    Bytes values(header.body.count * width);
    Bytes steps(header.body.count * width_of(header.step_dtype()));
    reader.read_entries(values.data(), steps.data());
    return values;
  }
  if (!writes_first) reader.read_into(outs)();
  return dense;
}

bool decodes(const Bytes& bytes) {
  try {
    decode(bytes);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

// Random bytes never pass the header's checksum, so this seals any fields and fits the body.
void decode_with_sound_header(Input input) {
  blob::Header header;
  header.kind = static_cast<blob::Kind>(input.number(1) % 5);
  header.dtype = input.dtype();
  header.elements = input.number(2);
  header.shape = {header.elements};
  const int64_t rows = input.number(1);
  if (rows > 1 && header.elements % rows == 0) header.shape = {rows, header.elements / rows};
  header.body = {static_cast<blob::Method>(input.number(1) % 5), input.number(2),
                 static_cast<int>(input.number(1) % 6), static_cast<int>(input.number(1) % 10),
                 input.number(1)};
  if (const int64_t predictor = input.number(1); predictor >= 128) {
    blob::Header::Body& body = header.body;
    body = {body.method, body.count, body.code_width, 0, 0, 2, blob::Predictor(predictor % 5)};
    body.coded_bytes = min_of(input.number(2), blob::streams_of(header, body).raw_bytes());
  }
  const std::string start = blob::write_header(header);
  Bytes bytes = input.rest();
  bytes.insert(bytes.begin(), start.begin(), start.end());
  bytes.resize(blob::sections_of(header, header.body).end);
  decodes(Bytes(bytes));
}

void round_trip(Input input) {
  const Dtype dtype = input.dtype();
  const int64_t options = input.number(1);
  const int64_t damaged_bit = input.number(3);
  const bool checksum = (options & 1) != 0;
  const bool as_delta = (options & 2) != 0;
  const auto level = static_cast<int>(input.number(1) % 2);
  const int64_t row = input.number(1) + 1;

  // The input's elements are spread out or repeated, to reach long steps and many tiles.
  const int64_t stretch = int64_t{1} << (options >> 3) % 10;
  const bool repeat = (options & 4) != 0;
  const Bytes given = input.rest();
  const int width = width_of(dtype);
  const int64_t size = std::min<int64_t>(std::ssize(given) / width * stretch, 40'000) / row * row;
  Bytes dense(size * width);
  for (int64_t index = 0; index < size; index += repeat ? 1 : stretch) {
    std::memcpy(&dense[index * width], &given[index / stretch * width], width);
  }

  HostContext context(kThreads);
  Bytes bytes;
  const blob::Output output{checksum, level, [&](std::span<const int64_t> needed) {
                              bytes.resize(needed[0]);
                              return std::vector{bytes.data()};
                            }};
  Bytes base(as_delta ? dense.size() : 0);
  if (as_delta && repeat)
    std::ranges::rotate_copy(dense, dense.end() - min_of<int64_t>(size, 1) * width, base.begin());
  const Operand tensor = flat(dense, size);
  const Operand old = flat(base, size);
  const int64_t shape[] = {size / row, row};
  const blob::Source source{shape, dtype, &tensor, as_delta ? &old : nullptr};
  write_tensors(cpu::backend().blobs, context, {&source, 1}, output);
  require(bytes.size() <= dense.size() + 79);
  if (dtype == Dtype::kBool) std::ranges::transform(dense, dense.begin(), as_bools<uint8_t>);
  if (dtype == Dtype::kBool) std::ranges::transform(base, base.begin(), as_bools<uint8_t>);
  require(decode(bytes, base) == dense);

  char& damaged = bytes[damaged_bit / 8 % bytes.size()];
  damaged = static_cast<char>(damaged ^ 1 << damaged_bit % 8);
  require(!(decodes(bytes) && checksum));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const kBest = cpu::instruction_set().name;
  cpu::eager_threads = true;
  Input input(data, size);
  const int64_t mode = input.number(1);
  const char* vectors = kBest == std::string_view("avx512") && mode % 4 == 0 ? "avx2" : kBest;
  cpu::use_instruction_set(mode % 2 == 0 ? vectors : "portable");
  if (mode < 32) {
    decodes(input.rest());
  } else if (mode < 160) {
    decode_with_sound_header(input);
  } else {
    round_trip(input);
  }
  return 0;
}
