// A call's work on its way to the stream, and its results on their way back.
//
// Note [One upload]
// A copy costs as much as a launch, however small it is. So the tables that launchers upload are
// gathered on the host, and go in one copy before the next launch. Within `together`, launches are
// held back too, so that one copy serves all of them up to the next wait.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/platform.h"

namespace rle::cuda {

class Queue {
 public:
  explicit Queue(Context& context) : context_(context) {}

  static Queue& of(Context& context) {
    std::shared_ptr<void>& state = context.state();
    if (!state) state = std::make_shared<Queue>(context);
    return *static_cast<Queue*>(state.get());
  }

  // Gives the place on the device that will hold these bytes, or zeros if `host` is null.
  void* add_table(const void* host, int64_t bytes) {
    const int64_t taken = ceil_div(bytes, kAlignment) * kAlignment;
    if (next_ == nullptr || taken > room_) {
      send_tables();
      room_ = max_of(taken, wanted_room_);
      next_ = scratch<char>(context_, room_);
      wanted_room_ = min_of(4 * wanted_room_, kMostRoom);
    }
    const size_t first = tables_.size();
    tables_.resize(first + taken);
    has_data_ |= host != nullptr;
    if (host != nullptr) std::memcpy(tables_.data() + first, host, bytes);
    room_ -= taken;
    return std::exchange(next_, next_ + taken);
  }

  template <class Work>
  void submit(const Work& work) {
    if (defers_) return void(deferred_.emplace_back(work));
    send_tables();
    work();
  }

  // Calls `body`, which must give the stream work only through this queue. Tables of up to
  // `table_bytes` in all are sure to lie side by side. If `body` throws, the deferred work is
  // dropped.
  void together(int64_t table_bytes, const std::function<void()>& body) {
    wanted_room_ = max_of(wanted_room_, table_bytes);
    defers_ = true;
    try {
      body();
    } catch (...) {
      defers_ = false;
      deferred_.clear();
      throw;
    }
    defers_ = false;
    flush();
  }

  void flush() {
    send_tables();
    for (const auto& work : std::exchange(deferred_, {})) work();
  }

  void wait() {
    flush();
    wait_for_stream(context_);
    ++waits_;
  }

  int64_t waits() const { return waits_; }

 private:
  static constexpr int64_t kAlignment = 16;
  static constexpr int64_t kMostRoom = 1 << 20;

  void send_tables() {
    if (tables_.empty()) return;
    const int64_t bytes = std::ssize(tables_);
    if (std::exchange(has_data_, false)) {
      copy_to_device(context_, next_ - bytes, tables_.data(), bytes);
    } else {
      fill_now(context_, next_ - bytes, 0, bytes);
    }
    tables_.clear();
  }

  Context& context_;
  // The tables that are yet to be sent. Their place on the device ends at next_.
  std::vector<char> tables_;
  bool has_data_ = false;  // False if those tables are all zeros.
  char* next_ = nullptr;
  int64_t room_ = 0;
  int64_t wanted_room_ = 32 << 10;
  std::vector<std::function<void()>> deferred_;
  bool defers_ = false;
  int64_t waits_ = 0;
};

// Runs kernel(shared) on 1 to kMaxGridBlocks blocks of Kernel::kThreads threads.
template <class Kernel>
void launch(Context& context, int64_t blocks, const Kernel& kernel) {
  Queue::of(context).submit([&context, blocks, kernel] { launch_now(context, blocks, kernel); });
}

inline void fill_bytes(Context& context, void* device, uint8_t byte, int64_t bytes) {
  Queue::of(context).submit([=, &context] { fill_now(context, device, byte, bytes); });
}

template <class T>
T* upload(Context& context, const T* host, int64_t count) {
  const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
  return static_cast<T*>(Queue::of(context).add_table(static_cast<const void*>(host), bytes));
}

inline void wait_and_copy_to_host(Context& context, void* host, const void* device, int64_t bytes) {
  Queue& queue = Queue::of(context);
  queue.flush();
  copy_to_host(context, host, device, bytes);
  queue.wait();
}

// A result that kernels write and the host waits for, once. Without `waits`, place() is null.
template <class T>
class Mailbox {
  static_assert(sizeof(T) <= kMailboxBytes);

 public:
  Mailbox(Context& context, bool waits)
      : queue_(Queue::of(context)),
        place_(waits ? static_cast<T*>(open_mailbox(context)) : nullptr),
        earlier_waits_(queue_.waits()) {}

  T* place() const { return place_; }

  // The kernels that write the result must be launched before the call next waits. One wait then
  // serves all mailboxes.
  T wait() const {
    if (queue_.waits() == earlier_waits_) queue_.wait();
    T result;
    close_mailbox(&result, place_, sizeof(T));
    return result;
  }

 private:
  Queue& queue_;
  T* place_;
  int64_t earlier_waits_;
};

}  // namespace rle::cuda
