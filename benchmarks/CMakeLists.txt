# CUB's and Thrust's own ways to do what rle does, for benchmarks/gpu.py.
if(NOT TARGET rle_cuda)
  message(FATAL_ERROR "RLE_GPU_PEERS needs nvcc, and RLE_CUDA not OFF")
endif()
add_library(rle_gpu_peers SHARED gpu_peers.cu)
target_link_options(rle_gpu_peers PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS rle_gpu_peers LIBRARY DESTINATION lib)
