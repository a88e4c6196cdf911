# The CUDA sources, unchanged, as a back end for CPU tensors. See docs/gpu.md.
file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
add_library(rle_emulated SHARED ${emulator_sources} ${RLE_CUDA_SOURCES})
target_include_directories(rle_emulated BEFORE PRIVATE emulator)
target_link_libraries(rle_emulated PRIVATE rle_core rle_ops)
set_source_files_properties(${RLE_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
target_compile_options(rle_emulated PRIVATE -O1)
rle_compile_by_folder(rle_emulated ${RLE_CUDA_SOURCES})
install(TARGETS rle_emulated LIBRARY DESTINATION tests/native)
