#pragma once

// Marks a function that kernels of both back ends call.
#ifdef __CUDACC__
#define RLE_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define RLE_HOST_DEVICE inline
#endif

// Keeps nvcc from unrolling a loop in an RLE_HOST_DEVICE function. Such a function is inlined at
// every use, so unrolled loops would make up much of the CUDA code and of its compile time.
#ifdef __CUDA_ARCH__
#define RLE_ROLLED _Pragma("unroll 1")
#else
#define RLE_ROLLED
#endif

#define RLE_EXPORT __attribute__((visibility("default")))
