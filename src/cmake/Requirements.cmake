# Names everything that is missing in one line to run, before find_package fails on the first of them.
# It runs before C++ is enabled, since a missing compiler is one of them.

function(dpcheck_require_packages)
  set(wanted nlohmann/json.hpp=nlohmann-json3-dev)
  if(DPCHECK_BUILD_COMMAND)
    list(APPEND wanted CLI/CLI.hpp=libcli11-dev fmt/format.h=libfmt-dev yaml-cpp/yaml.h=libyaml-cpp-dev)
  endif()
  if(DPCHECK_BUILD_TESTS)
    list(APPEND wanted gtest/gtest.h=libgtest-dev)
  endif()

  set(missing "")
  find_program(compiler NAMES c++ g++ clang++ NO_CACHE)
  if(NOT compiler AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
    list(APPEND missing g++)
  endif()
  foreach(entry IN LISTS wanted)
    string(REGEX MATCH "(.*)=(.*)" _ "${entry}")
    unset(folder)
    find_path(folder "${CMAKE_MATCH_1}" NO_CACHE)
    if(NOT folder)
      list(APPEND missing "${CMAKE_MATCH_2}")
    endif()
  endforeach()

  if(missing)
    list(JOIN missing " " missing)
    # A library may still be found by its package file, as with -Dfmt_DIR, so find_package has the last word.
    message(WARNING "Some packages seem to be missing. If the build stops, run this and try again:\n"
                    "  sudo apt-get update && sudo apt-get install -y ${missing}")
  endif()
endfunction()

dpcheck_require_packages()
