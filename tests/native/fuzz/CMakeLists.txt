# A libFuzzer program for each file here, over the code that needs no torch. `make fuzz` runs them.
cmake_minimum_required(VERSION 3.24)
project(rle_fuzz LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "libFuzzer needs clang, but the compiler is ${CMAKE_CXX_COMPILER}")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only -fno-strict-aliasing -fsanitize=fuzzer-no-link
                    ${sanitizers})
add_link_options(-fsanitize=fuzzer ${sanitizers})
include_directories(${root}/csrc)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${root}/csrc/core/*.cpp)
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS ${root}/csrc/cpu/*.cpp)
add_library(rle_core STATIC ${core_sources})
add_library(rle_cpu OBJECT ${cpu_sources})
target_link_libraries(rle_cpu PUBLIC rle_core)

file(GLOB fuzzers CONFIGURE_DEPENDS *.cpp)
foreach(source ${fuzzers})
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE rle_cpu)
endforeach()
