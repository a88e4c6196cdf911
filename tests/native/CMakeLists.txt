add_subdirectory(emulator)

add_custom_target(check_instruction_sets
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/check_instruction_sets.py
          $<TARGET_OBJECTS:rle_cpu> $<TARGET_FILE:rle_ops>
  COMMENT "Checking instruction sets" COMMAND_EXPAND_LISTS)
