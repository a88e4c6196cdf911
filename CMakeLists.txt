cmake_minimum_required(VERSION 3.24)
project(rle LANGUAGES CXX)

option(RLE_WERROR "Treat compiler warnings as errors" OFF)
option(RLE_TESTING "Build what only the tests need" OFF)
option(RLE_EMULATE_AVX512 "For tests: run the AVX-512 kernels on software intrinsics" OFF)
option(RLE_GPU_PEERS "Build what the GPU benchmark compares with" OFF)
option(RLE_CUDA_DRAFT "Compile the CUDA kernels in half the time, without optimization" OFF)
option(RLE_UNITY_BUILD "Compile several sources at once: less work, but on fewer cores" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib")

include(cmake/Unity.cmake)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/Dependencies.cmake)

# Kernels read one buffer under several types, so aliasing rules are off.
add_library(rle_options INTERFACE)
target_include_directories(rle_options INTERFACE csrc)
target_compile_options(rle_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-fno-strict-aliasing>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${RLE_WERROR}>>:-Werror>")

file(GLOB_RECURSE RLE_CORE_SOURCES CONFIGURE_DEPENDS csrc/core/*.cpp)
file(GLOB_RECURSE RLE_CPU_SOURCES CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB_RECURSE RLE_CUDA_SOURCES CONFIGURE_DEPENDS csrc/cuda/*.cu)
file(GLOB_RECURSE RLE_OPS_SOURCES CONFIGURE_DEPENDS csrc/ops/*.cpp)
file(GLOB_RECURSE RLE_PYTHON_SOURCES CONFIGURE_DEPENDS csrc/python/*.cpp)

add_library(rle_core STATIC ${RLE_CORE_SOURCES})
rle_compile_in_units(rle_core ${RLE_CORE_SOURCES})
target_link_libraries(rle_core PUBLIC rle_options)

# No file gets a flag such as -mavx2. See Note [Instruction sets] in csrc/cpu/simd/target.h.
add_library(rle_cpu OBJECT ${RLE_CPU_SOURCES})
set(shared_cpu_sources ${RLE_CPU_SOURCES})
list(FILTER shared_cpu_sources EXCLUDE REGEX "/csrc/cpu/simd/")
rle_compile_in_units(rle_cpu ${shared_cpu_sources})
target_link_libraries(rle_cpu PUBLIC rle_core)
if(RLE_EMULATE_AVX512)
  set_source_files_properties(csrc/cpu/simd/avx512.cpp PROPERTIES
    COMPILE_DEFINITIONS RLE_EMULATE_AVX512
    INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/tests/native/avx512)
endif()

add_library(rle_ops SHARED ${RLE_OPS_SOURCES})
rle_compile_in_units(rle_ops ${RLE_OPS_SOURCES})
target_compile_definitions(rle_ops PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_include_directories(rle_ops SYSTEM PRIVATE ${RLE_TORCH_DIR}/include)
target_link_libraries(rle_ops PRIVATE rle_cpu ${RLE_TORCH_CPU} ${CMAKE_DL_LIBS})

pybind11_add_module(_native NO_EXTRAS ${RLE_PYTHON_SOURCES})
rle_compile_in_units(_native ${RLE_PYTHON_SOURCES})
# After pybind11's own headers, so that the copy bundled with torch is never picked.
target_compile_options(_native PRIVATE -idirafter${RLE_TORCH_DIR}/include)
target_link_libraries(_native PRIVATE rle_core rle_ops ${CMAKE_DL_LIBS})

# These two have no loops that -O3 would speed up.
foreach(target rle_ops _native)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()

install(TARGETS rle_ops _native LIBRARY DESTINATION rle)
add_custom_target(libraries DEPENDS _native) # All that the package needs.

include(cmake/Cuda.cmake)

if(RLE_TESTING)
  add_subdirectory(tests/native)
endif()
if(CMAKE_CROSSCOMPILING)
  # For benchmarks/instructions.py. Static, so that qemu needs no libraries and names each function.
  add_executable(count_instructions EXCLUDE_FROM_ALL benchmarks/instructions.cpp)
  target_link_libraries(count_instructions PRIVATE rle_cpu -static)
endif()
if(RLE_GPU_PEERS)
  add_subdirectory(benchmarks)
endif()
