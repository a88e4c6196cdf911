// `faulty_kernels NAME SEED` runs a small kernel with its fault and then without, and prints how
// each went. Every kernel is meant to write out[i] = i.
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "bare_context.h"
#include "cuda/scan.h"

namespace rle::cuda {
namespace {

constexpr int64_t kTiles = 8;
constexpr int64_t kSize = kTiles * kBlockThreads;

struct Slots {
  alignas(Vector) int64_t values[kBlockThreads];
};

struct Case {
  using Shared = Slots;
  bool faulty;
  int64_t* out;

  static int64_t mine(int64_t tile) { return tile * kBlockThreads + thread_index(); }
};

// Would pass if threads ran in their natural order.
struct MissingBarrier : Case {
  void operator()(Shared& shared, int64_t tile) const {
    if (thread_index() == 0) shared.values[0] = mine(tile);
    if (!faulty) sync_block();
    out[mine(tile)] = shared.values[0] + thread_index();
  }
};

struct LanesInLockstep : Case {
  void operator()(Shared& shared, int64_t tile) const {
    const int lane = thread_index() % kWarpThreads;
    if (lane == 0) shared.values[thread_index()] = mine(tile);
    if (!faulty) sync_block();
    out[mine(tile)] = shared.values[thread_index() - lane] + lane;
  }
};

struct EarlyOverwrite : Case {
  void operator()(Shared& shared, int64_t tile) const {
    shared.values[thread_index()] = mine(tile);
    sync_block();
    out[mine(tile)] = shared.values[0] + thread_index();
    if (!faulty) sync_block();
    shared.values[thread_index()] = -1;
  }
};

struct BlocksInOrder : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    const bool leans_on_another = faulty && tile % kMaxLoopBlocks > 0;
    out[mine(tile)] = leans_on_another ? out[mine(tile - 1)] + kBlockThreads : mine(tile);
  }
};

struct UnwrittenShared : Case {
  void operator()(Shared& shared, int64_t tile) const {
    if (!faulty) shared.values[thread_index()] = 0;
    out[mine(tile)] = mine(tile) ^ shared.values[thread_index()];
  }
};

struct UnwrittenScratch : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    if (!faulty || mine(tile) != 0) out[mine(tile)] = mine(tile);
  }
};

template <int64_t kPlace>
struct StrayScratchWrite : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    out[mine(tile)] = mine(tile);
    if (faulty) out[kPlace] = 0;
  }
};

struct StraySharedWrite : Case {
  void operator()(Shared& shared, int64_t tile) const {
    int64_t* slots = shared.values + (faulty ? 1 : 0);
    slots[thread_index()] = mine(tile);
    out[mine(tile)] = slots[thread_index()];
  }
};

struct MisalignedVector : Case {
  void operator()(Shared& shared, int64_t tile) const {
    shared.values[thread_index()] = mine(tile);
    sync_block();
    out[mine(tile)] = load_vector(shared.values + (faulty ? 1 : 0)).words[0] + thread_index();
  }
};

struct SkippedBarrier : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    if (!faulty || thread_index() >= kWarpThreads) sync_block();
    out[mine(tile)] = mine(tile);
  }
};

struct SkippedShuffle : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    const int lane = thread_index() % kWarpThreads;
    if (faulty && lane == 7) return;
    const int64_t first = shuffle(mine(tile), 5) - 5;
    out[mine(tile)] = first + count_bits(ballot(lane != 31) & ((1U << lane) - 1));
  }
};

struct ReductionOnEveryThread : Case {
  void operator()(Shared& /*shared*/, int64_t tile) const {
    int total = 0;
    const int before = block_exclusive_scan(1, 0, Sum{}, total);
    const int reduced = block_reduce(1, Sum{});
    out[mine(tile)] = tile * (faulty || thread_index() == 0 ? reduced : total) + before;
  }
};

template <size_t kParameterBytes, size_t kSharedBytes>
struct Sized : WholeBlocks<NoShared> {
  struct Shared {
    char bytes[kSharedBytes];
  };
  char bytes[kParameterBytes] = {};

  void operator()(Shared& /*shared*/) const {}
};

using Run = void (*)(Context&, bool faulty, int64_t* out);

template <class Kernel>
void run_tiles(Context& context, bool faulty, int64_t* out) {
  for_each_tile(context, kTiles, Kernel{{faulty, out}});
}

template <class Kernel, int64_t kBlocks>
void run_after_launch(Context& context, bool faulty, int64_t* out) {
  if (faulty) launch(context, kBlocks, Kernel{});
  run_tiles<UnwrittenScratch>(context, false, out);
}

void read_on_host(Context& context, bool faulty, int64_t* out) {
  run_tiles<UnwrittenScratch>(context, false, out);
  int64_t copied = 0;
  wait_and_copy_to_host(context, &copied, out + 1, sizeof(copied));
  std::cout << (faulty ? out[1] : copied);
}

void scan_with_difference(Context& context, bool faulty, int64_t* out) {
  const auto source = [](int64_t index) -> int64_t { return index > 0 ? 1 : 0; };
  // Right from left to right, but not associative.
  const auto combine = [=](int64_t a, int64_t b) { return a + (faulty ? b > 0 : b); };
  run_scan(context, Scan{kSize, source, combine, StoreAt<int64_t>{out}, int64_t{0}});
}

std::string outcome(Run run, bool faulty) {
  emulator::BareContext context;
  std::vector<int64_t> found(kSize);
  try {
    auto* out = scratch<int64_t>(context, kSize);
    run(context, faulty, out);
    wait_and_copy_to_host(context, found.data(), out, kSize * sizeof(int64_t));
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  for (int64_t index = 0; index < kSize; ++index) {
    if (found[index] != index) return "wrong result";
  }
  return "right result";
}

Run find_case(const std::string& name) {
  const std::map<std::string, Run> cases = {
      {"missing_barrier", run_tiles<MissingBarrier>},
      {"lanes_in_lockstep", run_tiles<LanesInLockstep>},
      {"early_overwrite", run_tiles<EarlyOverwrite>},
      {"blocks_in_order", run_tiles<BlocksInOrder>},
      {"unwritten_shared", run_tiles<UnwrittenShared>},
      {"unwritten_scratch", run_tiles<UnwrittenScratch>},
      {"reduction_on_every_thread", run_tiles<ReductionOnEveryThread>},
      {"scan_not_associative", scan_with_difference},
      {"write_before_scratch", run_tiles<StrayScratchWrite<-1>>},
      {"write_after_scratch", run_tiles<StrayScratchWrite<kSize>>},
      {"write_after_shared", run_tiles<StraySharedWrite>},
      {"misaligned_vector", run_tiles<MisalignedVector>},
      {"skipped_barrier", run_tiles<SkippedBarrier>},
      {"skipped_shuffle", run_tiles<SkippedShuffle>},
      {"no_blocks", run_after_launch<Sized<1, 1>, 0>},
      {"too_many_blocks", run_after_launch<Sized<1, 1>, kMaxGridBlocks + 1>},
      {"too_many_parameters", run_after_launch<Sized<4097, 1>, 1>},
      {"too_much_shared", run_after_launch<Sized<1, (48 << 10) + 1>, 1>},
      {"read_on_host", read_on_host},
  };
  return cases.at(name);
}

}  // namespace
}  // namespace rle::cuda

int main(int count, char** arguments) try {
  if (count != 3) throw std::invalid_argument("usage: faulty_kernels NAME SEED");
  const auto run = rle::cuda::find_case(arguments[1]);
  rle::emulator::seed(std::stoi(arguments[2]));
  for (const bool faulty : {true, false}) std::cout << rle::cuda::outcome(run, faulty) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
