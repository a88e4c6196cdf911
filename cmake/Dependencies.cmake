# Finds torch and pybind11 in the Python environment. find_package(Torch) is avoided: beside a
# CUDA build of torch it demands a toolkit and overrides the architectures.

function(rle_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "rle needs ${name} to build, but ${Python_EXECUTABLE} does not have it")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

if(NOT RLE_TORCH_DIR) # Given when cross-compiling.
  rle_find_python_package(torch RLE_TORCH_DIR)
endif()
if(NOT EXISTS ${RLE_TORCH_DIR}/include/torch/csrc/stable/c/shim.h)
  message(FATAL_ERROR "rle needs torch 2.10 or newer, but ${RLE_TORCH_DIR} is older")
endif()
find_library(RLE_TORCH_CPU torch_cpu PATHS ${RLE_TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

rle_find_python_package(pybind11 RLE_PYBIND11_DIR)
set(pybind11_DIR ${RLE_PYBIND11_DIR}/share/cmake/pybind11)
find_package(pybind11 CONFIG REQUIRED)
