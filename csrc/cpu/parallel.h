#pragma once

#include <cstdint>

#include "core/context.h"
#include "core/items.h"

namespace rle::cpu {

// Waking a thread costs about as much as moving this many bytes.
inline constexpr int64_t kBytesPerThread = int64_t{64} << 10;

// How many threads are worth using to move `count` elements of `width` bytes.
inline int parts_for(const Context& context, int64_t count, int64_t width) {
  const int64_t worth = count / ceil_div(kBytesPerThread, width);
  return worth < 2 ? 1 : static_cast<int>(lesser<int64_t>(context.threads(), worth));
}

inline int parts_for(const Context& context, const Tiling& tiling, int64_t width) {
  return static_cast<int>(
      clamped<int64_t>(tiling.tiles, 1, parts_for(context, tiling.items.elements, width)));
}

// Where part `part` of `parts` even shares of [0, total) begins.
inline int64_t share_begin(int64_t total, int parts, int part) {
  return total / parts * part + lesser<int64_t>(total % parts, part);
}

// Runs body(part, begin, end) over even shares of [0, total).
template <class Body>
void for_each_share(const Context& context, int64_t total, int parts, const Body& body) {
  if (parts == 1) return body(0, int64_t{0}, total);
  context.run_parts(parts, [&](int part) {
    body(part, share_begin(total, parts, part), share_begin(total, parts, part + 1));
  });
}

// `start_part(part)` gives each thread its worker, which is called as worker(index, tile).
template <class StartPart>
void for_each_tile(const Context& context, const Tiling& tiling, int parts,
                   const StartPart& start_part) {
  for_each_share(context, tiling.tiles, parts, [&](int part, int64_t begin, int64_t end) {
    auto worker = start_part(part);
    for (int64_t index = begin; index < end; ++index) worker(index, tiling.tile(index));
  });
}

template <class T>
T* scratch(Context& context, int64_t count) {
  return static_cast<T*>(context.allocate(count * static_cast<int64_t>(sizeof(T))));
}

}  // namespace rle::cpu
