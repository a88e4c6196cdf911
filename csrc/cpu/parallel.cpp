#include "cpu/parallel.h"

#include <chrono>

namespace rle::cpu {
namespace {

int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The nanoseconds that threads have lately saved the calling thread. Torch waits for every thread,
// even for one that gets no core until all the work is done.
class Balance {
 public:
  bool in_debt() const { return saved_ < 0; }

  // After threads have saved much time, one late thread causes no debt, however late it is.
  void add(int64_t saved) {
    saved_ = clamped(saved_ + saved, saved_ > kLimit / 2 ? 0 : -kLimit, kLimit);
  }

  // Work on the calling thread pays a debt off slowly, so that retrying threads takes only a small
  // share of the time.
  void worked_alone(int64_t time) { saved_ = min_of<int64_t>(saved_ + time / 16, 0); }

 private:
  static constexpr int64_t kLimit = 10'000'000;

  int64_t saved_ = kLimit;
};

}  // namespace

void run_parts(const Context& context, int parts, const std::function<void(int)>& body) {
  if (eager_threads.load(std::memory_order_relaxed)) return context.run_parts(parts, body);
  thread_local Balance balance;
  const int64_t start = nanoseconds_now();
  if (balance.in_debt()) {
    for (int part = 0; part < parts; ++part) body(part);
    return balance.worked_alone(nanoseconds_now() - start);
  }
  std::atomic<int64_t> worked = 0;
  context.run_parts(parts, [&](int part) {
    const int64_t part_start = nanoseconds_now();
    body(part);
    worked += nanoseconds_now() - part_start;
  });
  balance.add(worked - (nanoseconds_now() - start));
}

std::optional<Pieces::Piece> Pieces::take(int part) {
  const auto parts = static_cast<int>(shares_.size());
  for (int step = 0; step < parts; ++step) {
    const int owner = (part + step) % parts;
    Share& share = shares_[owner];
    const int64_t begin = share_begin(total_, parts, owner);
    const int64_t size = share_begin(total_, parts, owner + 1) - begin;
    const auto count = static_cast<int>(min_of<int64_t>(size, kPerShare));
    if (share.taken.load(std::memory_order_relaxed) >= count) continue;  // Spares a write.
    if (share.taken++ >= count) continue;
    int index = owner == part ? share.by_owner++ : count - 1 - share.stolen++;
    if (order_ == Order::kBackward) index = count - 1 - index;
    return Piece{begin + share_begin(size, count, index),
                 begin + share_begin(size, count, index + 1)};
  }
  return std::nullopt;
}

}  // namespace rle::cpu
