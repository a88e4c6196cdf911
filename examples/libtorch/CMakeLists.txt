# A C++ program that runs a TorchScript module with rle's operators, and no Python.
#   TORCH_DIR      the folder that holds LibTorch's include/ and lib/
#   RLE_LIBRARIES  what rle.library_paths() returns, separated by semicolons
cmake_minimum_required(VERSION 3.24)
project(run_module LANGUAGES CXX)

add_executable(run_module run_module.cpp)
target_compile_features(run_module PRIVATE cxx_std_20)
target_include_directories(run_module SYSTEM PRIVATE ${TORCH_DIR}/include)
target_link_directories(run_module PRIVATE ${TORCH_DIR}/lib)
# The program names no symbol of rle, so the linker must be told to keep its libraries.
target_link_libraries(run_module PRIVATE -Wl,--no-as-needed torch torch_cpu c10 ${RLE_LIBRARIES})
