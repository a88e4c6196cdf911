# Only files named *avx2.cpp and *avx512.cpp get instruction-set flags, so the library loads on
# any processor. cpu/simd/instruction_set.cpp checks the same features before it calls into them.

option(RLE_EMULATE_AVX512 "For tests: run the AVX-512 kernels on software intrinsics" OFF)

set(RLE_AVX2_FLAGS -mavx2 -mbmi -mbmi2 -mpopcnt)
set(RLE_AVX512_FLAGS ${RLE_AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi2)
if(RLE_EMULATE_AVX512)
  set(RLE_AVX512_FLAGS ${RLE_AVX2_FLAGS} -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests/native/avx512)
endif()

function(rle_add_cpu_library name)
  set(portable ${ARGN})
  set(avx2 ${ARGN})
  set(avx512 ${ARGN})
  list(FILTER portable EXCLUDE REGEX "avx(2|512)\\.cpp$")
  list(FILTER avx2 INCLUDE REGEX "avx2\\.cpp$")
  list(FILTER avx512 INCLUDE REGEX "avx512\\.cpp$")

  # Object files, portable ones first: of an inline function's copies the linker keeps the first.
  add_library(${name} OBJECT ${portable})
  target_link_libraries(${name} PUBLIC rle_core)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_sources(${name} PRIVATE ${avx2} ${avx512})
    set_source_files_properties(${avx2} PROPERTIES COMPILE_OPTIONS "${RLE_AVX2_FLAGS}")
    set_source_files_properties(${avx512} PROPERTIES COMPILE_OPTIONS "${RLE_AVX512_FLAGS}")
  endif()
  if(RLE_EMULATE_AVX512)
    target_compile_definitions(${name} PRIVATE RLE_EMULATE_AVX512)
  endif()
endfunction()
