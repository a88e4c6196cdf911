// Everything that only a real GPU can run. The tests compile the rest of this folder unchanged
// against a host twin of this header, so kernels use these names and no CUDA built-in.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_scan.cuh>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "core/backend.h"
#include "core/context.h"
#include "core/errors.h"
#include "core/integers.h"

#define RLE_DEVICE __device__ __forceinline__
#define RLE_DEVICE_TABLE static __device__ const
#define RLE_UNROLL _Pragma("unroll")
#define RLE_NO_UNROLL _Pragma("unroll 1")

namespace rle::cuda {

inline constexpr DeviceKind kDeviceKind = DeviceKind::kCuda;
inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;
inline constexpr int64_t kMaxGridBlocks = INT32_MAX;
inline constexpr int64_t kMaxLoopBlocks = int64_t{1} << 20;  // For a grid-stride loop.

// Inside kernels. Barriers, ballots, shuffles, scans and reductions need every thread of their
// block or warp.

RLE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
RLE_DEVICE int64_t block_index() { return blockIdx.x; }
RLE_DEVICE int64_t grid_blocks() { return gridDim.x; }
RLE_DEVICE void sync_block() { __syncthreads(); }
RLE_DEVICE void sync_warp() { __syncwarp(); }
RLE_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }

// `source_lane` is taken modulo 32.
template <class T>
RLE_DEVICE T shuffle(T value, int source_lane) {
  return cub::ShuffleIndex<kWarpThreads>(value, source_lane, ~0U);
}

// The next two return their argument, and make the compiler keep it in registers. Otherwise the
// compiler recomputes the address at each use, which takes more instructions than the use itself.

// All lanes must pass the same address.
template <class T>
RLE_DEVICE T* hold_shared(T* address) {
  const auto offset = static_cast<uint32_t>(__cvta_generic_to_shared(address));
  return static_cast<T*>(__cvta_shared_to_generic(__shfl_sync(~0U, offset, 0)));
}

template <class T>
RLE_DEVICE T* hold_global(T* address) {
  auto offset = static_cast<uint64_t>(__cvta_generic_to_global(address));
  asm("" : "+l"(offset));
  return static_cast<T*>(__cvta_global_to_generic(offset));
}

// Combines the values of this lane and all earlier ones.
template <class T, class Combine>
RLE_DEVICE T warp_inclusive_scan(T value, Combine combine) {
  __shared__ typename cub::WarpScan<T>::TempStorage unused;  // A whole warp scans by shuffles.
  cub::WarpScan<T>(unused).InclusiveScan(value, value, combine);
  return value;
}

RLE_DEVICE uint32_t warp_inclusive_sum(uint32_t value) {
  __shared__ cub::WarpScan<uint32_t>::TempStorage unused;
  cub::WarpScan<uint32_t>(unused).InclusiveSum(value, value);
  return value;
}

// Every lane gets the result of these two.

RLE_DEVICE uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
  return shuffle(warp_inclusive_sum(value), kWarpThreads - 1);
#endif
}

RLE_DEVICE uint32_t warp_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
  for (int apart = 1; apart < kWarpThreads; apart *= 2) {
    value = max(value, __shfl_xor_sync(~0U, value, apart));
  }
  return value;
#endif
}

RLE_DEVICE int count_bits(uint32_t word) { return __popc(word); }
// Both give -1 for 0.
RLE_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }
RLE_DEVICE int highest_bit(uint32_t word) { return 31 - __clz(static_cast<int>(word)); }

// Adds the products of the four pairs of bytes to `sum`.
RLE_DEVICE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) { return __dp4a(a, b, sum); }

// Each hex digit of `picks` names a byte of the result: 0 to 3 of `low`, 4 to 7 of `high`.
RLE_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t picks) {
  return __byte_perm(low, high, picks);
}

RLE_DEVICE void atomic_or(uint32_t* target, uint32_t bits) { atomicOr(target, bits); }
RLE_DEVICE void atomic_max(uint32_t* target, uint32_t value) { atomicMax(target, value); }
RLE_DEVICE void atomic_add(uint32_t* target, uint32_t value) { atomicAdd(target, value); }
RLE_DEVICE void atomic_add(uint64_t* target, uint64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(target), value);
}
RLE_DEVICE void atomic_add(double* target, double value) { atomicAdd(target, value); }

// Counts this block, and tells whether it is the last of `blocks` to arrive. The last block sees
// all that the others wrote before they arrived. The counter must start at 0, and ends at 0 again.
RLE_DEVICE bool arrives_last(uint32_t* counter, uint32_t blocks) {
  __syncthreads();
  if (blocks == 1) return true;
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(counter, blocks - 1) == blocks - 1;
    if (last) __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

// Each device has its own counters, which are 0 between kernels. See Note [Last block] in launch.h.
inline constexpr int kStreamCounters = 1024;
static __device__ uint32_t stream_counters[kStreamCounters];

struct alignas(16) Vector {
  uint32_t words[4];
};

// The address must be a multiple of 16.
RLE_DEVICE Vector load_vector(const void* address) {
  const uint4 words = *static_cast<const uint4*>(address);
  return {{words.x, words.y, words.z, words.w}};
}

RLE_DEVICE void store_vector(void* address, Vector vector) {
  *static_cast<uint4*>(address) = {vector.words[0], vector.words[1], vector.words[2],
                                   vector.words[3]};
}

// Combines the values of all earlier threads, and gives every thread the total. Ends in a barrier.
template <int kThreads = kBlockThreads, class T, class Combine>
RLE_DEVICE T block_exclusive_scan(T value, T identity, Combine combine, T& total) {
  using Scan = cub::BlockScan<T, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  T before;
  Scan(storage).ExclusiveScan(value, before, identity, combine, total);
  __syncthreads();
  return before;
}

// Only thread 0 gets the result. Ends in a barrier.
template <class T, class Combine>
RLE_DEVICE T block_reduce(T value, Combine combine) {
  using Reduce = cub::BlockReduce<T, kBlockThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const T total = Reduce(storage).Reduce(value, combine);
  __syncthreads();
  return total;
}

// Some chips hold more threads, but code for compute capability 8.0 also runs on chips that do not.
#if __CUDA_ARCH__ == 750
inline constexpr int kMaxResidentThreads = 1024;
#else
inline constexpr int kMaxResidentThreads = 1536;
#endif

// Kernel::kResidentThreads threads should fit on a multiprocessor at once, which limits their
// registers.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads,
                                  min_of(Kernel::kResidentThreads, kMaxResidentThreads) /
                                      Kernel::kThreads)
    run_kernel(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel(shared);
}

// The rest runs on the host. All work goes to torch's current stream, which launchers reach through
// queue.h.

// Advice for an error that comes from the installation, or an empty string for any other error.
inline std::string remedy_for(cudaError_t status) {
  constexpr int kMajor = CUDART_VERSION / 1000;
  const std::string toolkit = concat("CUDA ", kMajor, ".", CUDART_VERSION % 1000 / 10);
  const char* rebuild = "pip install --force-reinstall --no-deps .";
  if (status == cudaErrorInsufficientDriver || status == cudaErrorCallRequiresNewerDriver) {
    return concat("\nrle was built with ", toolkit, ", and the NVIDIA driver is too old for that. ",
                  "Update the driver, or put an nvcc on PATH that is no newer than the CUDA ",
                  "version in nvidia-smi, and run in the source folder: ", rebuild);
  }
  if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorUnsupportedPtxVersion) {
    return {};
  }
  int device = 0;
  int major = 0;
  int minor = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  const bool has_ptx = status == cudaErrorUnsupportedPtxVersion;
  return concat("\nrle was built with no code for this GPU, of compute capability ", major, ".",
                minor, has_ptx ? ", and the driver is too old to compile PTX from " + toolkit : "",
                ". With an nvcc that supports it, run in the source folder: TORCH_CUDA_ARCH_LIST=",
                major, ".", minor, " ", rebuild);
}

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  const std::string remedy = remedy_for(status);
  cudaGetLastError();  // Clears the error, or the next launch would be blamed for it.
  const auto text = concat("rle could not ", action, ": ", cudaGetErrorString(status), remedy);
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(DeviceKind::kCuda, text);
  throw std::runtime_error(text);
}

inline cudaStream_t stream_of(Context& context) {
  return static_cast<cudaStream_t>(context.stream());
}

inline bool is_capturing(Context& context) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "query the stream");
  return status != cudaStreamCaptureStatusNone;
}

// A graph would replay a copy long after its host memory is gone, and cannot hold a wait.
inline void require_no_capture(Context& context, const char* reason) {
  if (!is_capturing(context)) return;
  throw std::runtime_error(concat("this rle call cannot be captured in a CUDA graph: ", reason));
}

// The index of the stream's own counter, or -1. The kernels of a stream run one after another, so
// they can share a counter. That does not hold for a graph, which may be replayed on any stream, or
// for cudaStreamPerThread, which stands for a different stream in each thread.
inline int stream_counter(Context& context) {
  struct Table {
    std::mutex mutex;
    std::unordered_map<cudaStream_t, int> indices;
  };
  static auto& table = *new Table;  // Other threads may still be in a call at exit.
  const cudaStream_t stream = stream_of(context);
  if (stream == cudaStreamPerThread || is_capturing(context)) return -1;
  const std::scoped_lock lock(table.mutex);
  const auto next = static_cast<int>(table.indices.size());
  if (next == kStreamCounters && !table.indices.contains(stream)) return -1;
  return table.indices.try_emplace(stream, next).first->second;
}

template <class T>
T* scratch(Context& context, int64_t count) {
  static_assert(std::is_trivially_copyable_v<T>, "Nothing constructs or destroys scratch.");
  return static_cast<T*>(context.allocate(count * static_cast<int64_t>(sizeof(T))));
}

// `each` times the number of multiprocessors of the current device. Only speed may depend on this.
inline int64_t on_all_multiprocessors(int each) {
  int device = 0;
  int count = 0;
  check(cudaGetDevice(&device), "query the device");
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device), "query the device");
  return int64_t{count} * each;
}

// Runs kernel(shared) on 1 to kMaxGridBlocks blocks of Kernel::kThreads threads.
template <class Kernel>
void launch_now(Context& context, int64_t blocks, const Kernel& kernel) {
  run_kernel<<<static_cast<unsigned>(blocks), Kernel::kThreads, 0, stream_of(context)>>>(kernel);
  check(cudaGetLastError(), "launch a kernel");
}

// CUDA loads a kernel at its first launch, which can run out of memory. This loads it now.
template <class Kernel>
void load_kernel() {
  cudaFuncAttributes attributes{};
  const auto entry = &run_kernel<Kernel>;
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(entry)), "load a kernel");
}

inline void fill_now(Context& context, void* device, uint8_t byte, int64_t bytes) {
  check(cudaMemsetAsync(device, byte, bytes, stream_of(context)), "fill device memory");
}

// `host` is pageable, so it may be reused on return. To stage the bytes, the driver may wait for
// the stream.
inline void copy_to_device(Context& context, void* device, const void* host, int64_t bytes) {
  require_no_capture(context, "it copies a table from the host, as a list of tensors needs");
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_of(context)),
        "copy to the device");
}

inline void require_waiting_allowed(Context& context) {
  require_no_capture(context,
                     "it waits for the device. Encoding with a capacity, decode, add_ and patch_ "
                     "do not when given check=False");
}

inline void wait_for_stream(Context& context) {
  check(cudaStreamSynchronize(stream_of(context)), "wait for the device");
}

// `host` is only filled once the stream has been waited for.
inline void copy_to_host(Context& context, void* host, const void* device, int64_t bytes) {
  require_waiting_allowed(context);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_of(context)),
        "copy from the device");
}

inline constexpr int kMailboxBytes = 4096;

// Pinning is slow, and unpinning waits for the device, so mailboxes are reused.
struct MailboxPool {
  std::mutex mutex;
  std::vector<void*> idle;
};

inline MailboxPool& mailbox_pool() {
  static auto& pool = *new MailboxPool;  // Other threads may still be in a call at exit.
  return pool;
}

// Pinned host memory that kernels write small results to, which spares a copy.
inline void* open_mailbox(Context& context) {
  require_waiting_allowed(context);
  MailboxPool& pool = mailbox_pool();
  void* mailbox = nullptr;
  if (const std::scoped_lock lock(pool.mutex); !pool.idle.empty()) {
    mailbox = pool.idle.back();
    pool.idle.pop_back();
  }
  if (mailbox == nullptr) {
    check(cudaHostAlloc(&mailbox, kMailboxBytes, cudaHostAllocPortable | cudaHostAllocMapped),
          "pin host memory");
  }
  return mailbox;
}

// Is called after a wait. It copies the result out, and returns the mailbox to the pool. If a call
// fails earlier, its mailbox is never used again, because a kernel that is still queued could
// overwrite the result of another call.
inline void close_mailbox(void* host, void* mailbox, int64_t bytes) {
  memcpy(host, mailbox, bytes);
  MailboxPool& pool = mailbox_pool();
  const std::scoped_lock lock(pool.mutex);
  pool.idle.push_back(mailbox);
}

}  // namespace rle::cuda
