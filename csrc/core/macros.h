#pragma once

// Marks a function that kernels of both back ends call.
#ifdef __CUDACC__
#define RLE_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define RLE_HOST_DEVICE inline
#endif

#define RLE_EXPORT __attribute__((visibility("default")))
