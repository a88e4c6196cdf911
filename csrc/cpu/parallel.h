// Note [Threads]
// Threads are torch's. Each starts with an even share of the work, cut into pieces, and then takes
// pieces from the far end of the other shares. So a slow thread does not hold up the call, and two
// threads seldom fault on the same huge page, as they would with one shared counter.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/context.h"
#include "core/items.h"

namespace rle::cpu {

// For tests: makes small inputs use threads too, and on a busy machine as well.
inline std::atomic<bool> eager_threads = false;

// How many threads are worth using for work that takes as long as moving `count` times `bytes`.
inline int parts_for(const Context& context, int64_t count, int64_t bytes) {
  // About 50 microseconds, which is what waking a thread may take.
  const int64_t per_thread = eager_threads.load(std::memory_order_relaxed) ? 32 << 10 : 512 << 10;
  int64_t total = 0;
  if (__builtin_mul_overflow(count, bytes, &total)) total = kInt64Max;
  if (total < 2 * per_thread) return 1;
  return static_cast<int>(min_of(min_of<int64_t>(context.threads(), count), total / per_thread));
}

inline int parts_for(const Context& context, const Tiling& tiling, int64_t width) {
  return static_cast<int>(
      clamped<int64_t>(tiling.tiles, 1, parts_for(context, tiling.items.elements, width)));
}

// Like Context::run_parts, but runs on the calling thread alone if waiting for the other threads
// has lately cost more than they saved, as it does beside a busy process.
void run_parts(const Context& context, int parts, const std::function<void(int)>& body);

// Where part `part` of `parts` even shares of [0, total) begins.
inline int64_t share_begin(int64_t total, int parts, int part) {
  return total / parts * part + min_of<int64_t>(total % parts, part);
}

// Runs body(part, begin, end) over even shares of [0, total), for work that needs a fixed division.
template <class Body>
void for_each_share(const Context& context, int64_t total, int parts, const Body& body) {
  if (parts == 1) return body(0, int64_t{0}, total);
  run_parts(context, parts, [&](int part) {
    body(part, share_begin(total, parts, part), share_begin(total, parts, part + 1));
  });
}

// The order in which a thread takes the pieces of its own share. Two passes over the same data go
// opposite ways, so that the second begins with what is still in the cache.
enum class Order : bool { kForward, kBackward };

// Deals out [0, total) to threads.
class Pieces {
 public:
  struct Piece {
    int64_t begin;
    int64_t end;
  };

  Pieces(int64_t total, int parts, Order order) : total_(total), order_(order), shares_(parts) {}

  // Returns the next piece, which is never empty, or nullopt once none is left.
  std::optional<Piece> take(int part);

 private:
  static constexpr int kPerShare = 16;

  struct alignas(64) Share {
    std::atomic<int> taken = 0;
    std::atomic<int> stolen = 0;  // How many of the taken pieces went to other threads.
    int by_owner = 0;             // How many went to the share's own thread.
  };

  int64_t total_;
  Order order_;
  std::vector<Share> shares_;
};

// `start_part(part)` gives each thread its worker, which is called as worker(begin, end) for pieces
// of [0, total).
template <class StartPart>
void for_each_piece(const Context& context, int64_t total, int parts, const StartPart& start_part,
                    Order order = Order::kForward) {
  if (total == 0) return;
  if (parts == 1) return start_part(0)(int64_t{0}, total);
  Pieces pieces(total, parts, order);
  run_parts(context, parts, [&](int part) {
    auto worker = start_part(part);
    while (const auto piece = pieces.take(part)) worker(piece->begin, piece->end);
  });
}

// Runs body(part, begin, end) for pieces of [0, total), where threads need no worker.
template <class Body>
void parallel_for(const Context& context, int64_t total, int parts, const Body& body,
                  Order order = Order::kForward) {
  const auto start_part = [&](int part) {
    return [&body, part](int64_t begin, int64_t end) { body(part, begin, end); };
  };
  for_each_piece(context, total, parts, start_part, order);
}

// Calls visit(index, tile) for tiles `begin` to `end`. Only the first one's item is searched for.
template <class Visit>
void visit_tiles(const Tiling& tiling, int64_t begin, int64_t end, Visit&& visit) {
  if (begin >= end) return;
  int64_t item = tiling.tile(begin).item;
  for (int64_t index = begin; index < end; ++index) {
    while (index >= tiling.first_tile(item + 1)) ++item;
    visit(index, tiling.tile_in(item, index));
  }
}

// `start_part(part)` gives each thread its worker, which is called as worker(index, tile).
template <class StartPart>
void for_each_tile(const Context& context, const Tiling& tiling, int parts,
                   const StartPart& start_part) {
  for_each_piece(context, tiling.tiles, parts, [&](int part) {
    return [&, worker = start_part(part)](int64_t begin, int64_t end) mutable {
      visit_tiles(tiling, begin, end, worker);
    };
  });
}

template <class T>
T* scratch(Context& context, int64_t count) {
  static_assert(std::is_trivially_copyable_v<T>, "Nothing constructs or destroys scratch.");
  return static_cast<T*>(context.allocate(count * static_cast<int64_t>(sizeof(T))));
}

}  // namespace rle::cpu
