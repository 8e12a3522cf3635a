cmake_minimum_required(VERSION 3.25)
project(dpcheck VERSION 0.1.0 LANGUAGES NONE)

option(DPCHECK_BUILD_COMMAND "Build the dpcheck command, which needs no torch" ON)
option(DPCHECK_BUILD_ENGINE "Build the workers, against the torch of Python_EXECUTABLE" ON)
option(DPCHECK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

include(src/cmake/Requirements.cmake)
enable_language(CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  # The time goes into LibTorch's kernels, so -O2 would only make the first build slower.
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(DPCHECK_CCACHE ccache)
if(DPCHECK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env CCACHE_SLOPPINESS=pch_defines,time_macros
                                  "${DPCHECK_CCACHE}")
endif()

# The build tree has the layout of an installation: bin/dpcheck finds its workers in lib/dpcheck.
set(DPCHECK_ENGINE_DIR "${PROJECT_BINARY_DIR}/lib/dpcheck")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${DPCHECK_ENGINE_DIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

if(DPCHECK_BUILD_ENGINE)
  include(src/cmake/Interpreter.cmake)
  include(src/cmake/Torch.cmake)
endif()

add_subdirectory(src)
include(src/cmake/Install.cmake)
if(SKBUILD)
  include(src/cmake/Wheel.cmake)
endif()

if(DPCHECK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  # So that `cmake -B build && cmake --build build && ctest` needs no change of folder.
  if(CMAKE_BINARY_DIR STREQUAL "${PROJECT_SOURCE_DIR}/build")
    file(CONFIGURE OUTPUT "${PROJECT_SOURCE_DIR}/CTestTestfile.cmake" CONTENT "subdirs(build)\n")
  endif()
endif()
