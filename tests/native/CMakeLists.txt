add_subdirectory(emulator)

add_custom_target(check_instruction_sets
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/check_instruction_sets.py
          $<TARGET_OBJECTS:rle_cpu> $<TARGET_FILE:rle_ops>
  COMMENT "Checking instruction sets" COMMAND_EXPAND_LISTS)

# tools/check_kernels.py reads the PTX for sm_90 out of the library.
if(TARGET rle_cuda AND "90-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
  target_compile_options(rle_cuda PRIVATE --no-compress)
  if(NOT "90-virtual" IN_LIST CMAKE_CUDA_ARCHITECTURES)
    set_property(TARGET rle_cuda APPEND PROPERTY CUDA_ARCHITECTURES 90-virtual)
  endif()
endif()
