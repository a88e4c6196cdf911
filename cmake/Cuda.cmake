# Builds the CUDA library whenever nvcc is there: neither a GPU nor a CUDA build of torch is needed.

if(DEFINED ENV{RLE_CUDA})
  set(RLE_CUDA $ENV{RLE_CUDA})
elseif(NOT DEFINED RLE_CUDA)
  set(RLE_CUDA AUTO)
endif()
string(TOUPPER "${RLE_CUDA}" RLE_CUDA)
if(NOT RLE_CUDA MATCHES "^(AUTO|ON|OFF|1|0)$")
  message(FATAL_ERROR "RLE_CUDA must be ON, OFF or AUTO, but got '${RLE_CUDA}'")
endif()
if(NOT RLE_CUDA)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  find_program(nvcc nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin NO_CMAKE_SYSTEM_PATH NO_CACHE)
  if(DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER $ENV{CUDACXX})
  elseif(nvcc)
    set(CMAKE_CUDA_COMPILER ${nvcc})
  elseif(RLE_CUDA STREQUAL "AUTO")
    message(STATUS "nvcc was not found: building rle for the CPU only")
    return()
  else()
    message(FATAL_ERROR "RLE_CUDA is on, but nvcc is neither on PATH nor under CUDA_HOME")
  endif()
endif()

enable_language(CUDA)
include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)
rle_choose_architectures("$ENV{TORCH_CUDA_ARCH_LIST}" ${CMAKE_CUDA_COMPILER} architectures)
message(STATUS "Building rle for CUDA architectures ${architectures}")
# tools/check_kernels.py reads the PTX out of the library.
rle_architecture_flags("${architectures}" ${RLE_TESTING} architecture_flags)
set(CMAKE_CUDA_ARCHITECTURES OFF)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${architecture_flags}>")

set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # These do not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
# This is the level of the host code, which only launches kernels.
string(REPLACE -O3 -O2 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

function(rle_add_cuda_library target)
  add_library(${target} SHARED ${RLE_CUDA_SOURCES})
  # With --threads, the architectures compile side by side.
  target_compile_options(${target} PRIVATE
    --expt-relaxed-constexpr --threads=0 -Xcompiler=-Wall,-Wextra
    "$<$<BOOL:${RLE_WERROR}>:--Werror=all-warnings;-Xcompiler=-Werror>")
  if(RLE_CUDA_DRAFT AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    target_compile_options(${target} PRIVATE --Ofast-compile=max)
  endif()
  if(RLE_TESTING)
    target_compile_options(${target} PRIVATE --no-compress)
  else()
    target_compile_options(${target} PRIVATE -Xfatbin=-compress-all) # To a fifth of the size.
  endif()
  rle_compile_in_units(${target} ${RLE_CUDA_SOURCES})
  target_link_libraries(${target} PRIVATE rle_core rle_ops)
  # The static runtime stays private, so that it never meets torch's own.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()

rle_add_cuda_library(rle_cuda)
install(TARGETS rle_cuda LIBRARY DESTINATION rle COMPONENT cuda) # `make quick` leaves it out.
add_dependencies(libraries rle_cuda)

# For `make gpu-tune`: a further library for each NAME=VALUE of csrc/cuda/tuning.h.
foreach(setting ${RLE_TUNINGS})
  string(REPLACE "=" "_" target rle_cuda_${setting})
  rle_add_cuda_library(${target})
  target_compile_definitions(${target} PRIVATE RLE_TUNE_${setting})
  install(TARGETS ${target} LIBRARY DESTINATION lib)
endforeach()
