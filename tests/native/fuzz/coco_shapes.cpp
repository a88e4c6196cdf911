// Any text of pairs, and any ring or box, is either refused or gives well-formed edges. Those
// survive being written and read again, as pairs and as outlines.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#include "core/coco/outlines.h"
#include "core/coco/pairs.h"
#include "core/coco/polygons.h"

namespace {

using namespace rle::coco;

void require(bool holds) {
  if (!holds) std::abort();
}

std::vector<uint32_t> edges_of(const EdgeList& list) {
  return {list.data(), list.data() + list.size()};
}

template <class Make>
void check(Size size, const Make& make) {
  EdgeList made;
  try {
    make(made);
  } catch (const std::invalid_argument&) {
    return;
  }
  const int64_t pixels = size.height * size.width;
  const std::vector<uint32_t> edges = edges_of(made);
  require(edges.size() % 2 == 0);
  require(std::adjacent_find(edges.begin(), edges.end(), std::greater_equal<>()) == edges.end());
  require(edges.empty() || edges.back() <= pixels);

  EdgeList again;
  read_pairs(write_pairs(made.only_mask()), pixels, again);
  require(edges_of(again) == edges);

  const Outlines outlines = trace_outlines(made.only_mask(), size);
  again.clear();
  Rasterizer().draw_rings(std::vector<double>(outlines.numbers.begin(), outlines.numbers.end()),
                          outlines.ends, size, again);
  require(edges_of(again) == edges);
}

template <class T>
std::vector<double> numbers_in(std::string_view bytes, double scale) {
  std::vector<double> numbers;
  for (T number; bytes.size() >= sizeof(T); bytes.remove_prefix(sizeof(T))) {
    std::memcpy(&number, bytes.data(), sizeof(T));
    numbers.push_back(number * scale);
  }
  return numbers;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t length) {
  if (length < 2) return 0;
  const Size size{data[0], data[1]};
  const std::string_view rest(reinterpret_cast<const char*>(data) + 2, length - 2);
  check(size, [&](EdgeList& edges) { read_pairs(rest, size.height * size.width, edges); });
  for (const auto& ring : {numbers_in<int8_t>(rest, 0.7), numbers_in<float>(rest, 1)}) {
    check(size, [&](EdgeList& edges) { Rasterizer().draw_ring(ring, size, edges); });
    if (ring.size() < 4) continue;
    check(size, [&](EdgeList& edges) { draw_box(std::span(ring).first<4>(), size, edges); });
  }
  return 0;
}
