# LibTorch as imported targets, taken from the torch package of Python_EXECUTABLE.
# find_package(Torch) is no use here: with a CUDA wheel it demands a CUDA toolkit, which a laptop lacks.
#
#   dpcheck::torch         torch_cpu and c10, enough for the CPU and for virtual GPUs
#   DPCHECK_TORCH_DIR      the package's folder
#   DPCHECK_TORCH_LIB      the folder of its libraries
#   DPCHECK_TORCH_VERSION  such as 2.11.0

if(NOT DPCHECK_TORCH_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE DPCHECK_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${DPCHECK_TORCH_DIR}/version.py")
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Name a Python that has it with -DPython_EXECUTABLE=..., "
                      "or use launch/dpcheck, which installs one into its own cache.")
endif()

file(STRINGS "${DPCHECK_TORCH_DIR}/version.py" _version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" DPCHECK_TORCH_VERSION "${_version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${DPCHECK_TORCH_DIR}/version.py")

# Wheels keep everything inside the package; conda keeps it in the environment's prefix.
get_filename_component(_prefix "${DPCHECK_TORCH_DIR}/../../../.." ABSOLUTE)
find_path(_torch_include ATen/ATen.h PATHS "${DPCHECK_TORCH_DIR}/include" "${_prefix}/include"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(DPCHECK_TORCH_LIB libtorch_cpu.so PATHS "${DPCHECK_TORCH_DIR}/lib" "${_prefix}/lib"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
# conda's torch/lib holds links. Their real folder must be the run path, since it has the libstdc++ that torch needs.
file(REAL_PATH "${DPCHECK_TORCH_LIB}/libtorch_cpu.so" _library)
get_filename_component(DPCHECK_TORCH_LIB "${_library}" DIRECTORY)

if(NOT TARGET dpcheck::torch)
  add_library(dpcheck::torch INTERFACE IMPORTED GLOBAL)
  target_include_directories(dpcheck::torch INTERFACE "${_torch_include}" "${_torch_include}/torch/csrc/api/include")
  target_link_libraries(dpcheck::torch INTERFACE "${DPCHECK_TORCH_LIB}/libtorch_cpu.so" "${DPCHECK_TORCH_LIB}/libc10.so")
  target_compile_definitions(dpcheck::torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO FMT_HEADER_ONLY)
  if(EXISTS "${DPCHECK_TORCH_LIB}/libstdc++.so.6")
    # The linker sees only the compiler's libstdc++, which may be older.
    target_link_options(dpcheck::torch INTERFACE LINKER:--allow-shlib-undefined)
  endif()
endif()
