# The CUDA sources, unchanged, as a back end for CPU tensors. See docs/gpu.md.

add_library(rle_emulator OBJECT block.cpp device.cpp fiber.cpp)
target_include_directories(rle_emulator PUBLIC .) # Ahead of csrc, which has the real platform.h.
target_link_libraries(rle_emulator PUBLIC rle_core)
target_compile_options(rle_emulator INTERFACE -O1)

add_library(rle_emulated SHARED ${RLE_CUDA_SOURCES})
set_source_files_properties(${RLE_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
rle_compile_in_units(rle_emulated ${RLE_CUDA_SOURCES})
target_link_libraries(rle_emulated PRIVATE rle_emulator rle_ops)

foreach(program far_tiles faulty_kernels)
  add_executable(${program} programs/${program}.cpp)
  target_link_libraries(${program} PRIVATE rle_emulator)
endforeach()

install(TARGETS rle_emulated far_tiles faulty_kernels DESTINATION tests/native/built COMPONENT tests)
