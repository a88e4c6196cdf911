// Everything that only a real GPU can run. The tests compile the rest of this folder unchanged
// against a host twin of this header, so kernels use these names and no CUDA built-in.
#pragma once

#include <cuda_runtime.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cstdint>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_scan.cuh>
#include <stdexcept>

#include "core/backend.h"
#include "core/context.h"
#include "core/errors.h"

#define RLE_DEVICE __device__ __forceinline__
#define RLE_UNROLL _Pragma("unroll")
#define RLE_NO_UNROLL _Pragma("unroll 1")

namespace rle::cuda {

inline constexpr DeviceKind kDeviceKind = DeviceKind::kCuda;
inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;
inline constexpr int64_t kMaxGridBlocks = int64_t{1} << 20;

// Inside kernels. Barriers, ballots, shuffles, scans and reductions need every thread of their
// block or warp.

RLE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
RLE_DEVICE int64_t block_index() { return blockIdx.x; }
RLE_DEVICE int64_t grid_blocks() { return gridDim.x; }
RLE_DEVICE void sync_block() { __syncthreads(); }
RLE_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }

// For integers of 4 or 8 bytes.
template <class T>
RLE_DEVICE T shuffle(T value, int source_lane) {
  return __shfl_sync(~0U, value, source_lane);
}

RLE_DEVICE int count_bits(uint32_t word) { return __popc(word); }
// Both give -1 for 0.
RLE_DEVICE int lowest_bit(uint32_t word) { return __ffs(static_cast<int>(word)) - 1; }
RLE_DEVICE int highest_bit(uint32_t word) { return 31 - __clz(static_cast<int>(word)); }

RLE_DEVICE void atomic_or(uint32_t* target, uint32_t bits) { atomicOr(target, bits); }
RLE_DEVICE void atomic_add(uint32_t* target, uint32_t value) { atomicAdd(target, value); }
RLE_DEVICE void atomic_add(double* target, double value) { atomicAdd(target, value); }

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
template <class T, class Combine>
RLE_DEVICE T block_exclusive_scan(T value, T identity, Combine combine, T& total) {
  using Scan = cub::BlockScan<T, kBlockThreads, cub::BLOCK_SCAN_WARP_SCANS>;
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

// Without a least number of resident blocks, ptxas spills registers to fit more of them.
template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads, 2)
    run_kernel(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel(shared);
}

// On the host. All work goes to torch's current stream.

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed for this error.
  throw std::runtime_error(concat("rle could not ", action, ": ", cudaGetErrorString(status)));
}

inline cudaStream_t stream_of(Context& context) {
  return static_cast<cudaStream_t>(context.stream());
}

// A graph would replay a copy long after its host memory is gone, and cannot hold a wait.
inline void require_no_capture(Context& context, const char* reason) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "query the stream");
  if (status != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(concat("this rle call cannot be captured in a CUDA graph: ", reason));
  }
}

template <class T>
T* scratch(Context& context, int64_t count) {
  return static_cast<T*>(context.allocate(count * static_cast<int64_t>(sizeof(T))));
}

// Runs kernel(shared) on 1 to kMaxGridBlocks blocks of kBlockThreads threads.
template <class Kernel>
void launch(Context& context, int64_t blocks, const Kernel& kernel) {
  run_kernel<<<static_cast<unsigned>(blocks), kBlockThreads, 0, stream_of(context)>>>(kernel);
  check(cudaGetLastError(), "launch a kernel");
}

// out[i] = combine(source(0), ..., source(i)), for 1 to 2^31 - 1 items. Both functors are
// RLE_HOST_DEVICE, and `source` must not read `out`.
template <class T, class Source, class Combine>
void inclusive_scan(Context& context, int64_t count, Source source, Combine combine, T* out) {
  if (count > INT32_MAX) refuse("a CUDA call takes under 2^31 tiles or items, but got ", count);
  const auto in = thrust::make_transform_iterator(thrust::counting_iterator<int64_t>(0), source);
  const int items = static_cast<int>(count);
  size_t bytes = 0;
  const auto scan = [&](void* storage) {
    check(
        cub::DeviceScan::InclusiveScan(storage, bytes, in, out, combine, items, stream_of(context)),
        "scan");
  };
  scan(nullptr);
  scan(context.allocate(static_cast<int64_t>(bytes)));
}

inline void fill_bytes(Context& context, void* device, uint8_t byte, int64_t bytes) {
  check(cudaMemsetAsync(device, byte, bytes, stream_of(context)), "fill device memory");
}

// `host` is pageable, so it is free again on return.
inline void copy_to_device(Context& context, void* device, const void* host, int64_t bytes) {
  require_no_capture(context, "it copies a table from the host, as a list of tensors needs");
  check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_of(context)),
        "copy to the device");
}

// The only way to wait for the device.
inline void wait_and_copy_to_host(Context& context, void* host, const void* device, int64_t bytes) {
  require_no_capture(context,
                     "it waits for the device. Encoding with a capacity, decode, add_ and patch_ "
                     "do not when given check=False");
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_of(context)),
        "copy from the device");
  check(cudaStreamSynchronize(stream_of(context)), "wait for the device");
}

}  // namespace rle::cuda
