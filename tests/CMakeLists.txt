find_package(GTest REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
include_directories("${PROJECT_SOURCE_DIR}/src" "${DPCHECK_GENERATED}" "${CMAKE_CURRENT_SOURCE_DIR}")

# The *_test.cpp files of some folders as one unoptimised translation unit, since their headers cost more than they do.
function(dpcheck_add_googletest name)
  cmake_parse_arguments(PARSE_ARGV 1 suite "" "" "FOLDERS;LIBRARIES")
  list(TRANSFORM suite_FOLDERS APPEND "/*_test.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${suite_FOLDERS})
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_tests ${sources})
  set_target_properties(${name}_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE ${suite_LIBRARIES} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

# An executable gets the objects of dpcheck_supervisor only by linking it directly.
if(DPCHECK_BUILD_COMMAND)
  dpcheck_add_googletest(supervisor FOLDERS protocol os supervisor
                         LIBRARIES dpcheck_supervisor nlohmann_json::nlohmann_json)
endif()
if(DPCHECK_BUILD_ENGINE)
  dpcheck_add_googletest(engine FOLDERS engine LIBRARIES dpcheck_engine dpcheck_common)
  add_subdirectory(virtual_gpu)
endif()
if(NOT DPCHECK_BUILD_COMMAND OR NOT DPCHECK_BUILD_ENGINE)
  return()
endif()

add_subdirectory(examples)

set(environment "DPCHECK=set:$<TARGET_FILE:dpcheck>" "DPCHECK_ENGINE=set:${DPCHECK_ENGINE_DIR}"
                "DPCHECK_CPP_EXAMPLE=set:$<TARGET_FILE_DIR:speech_test>"
                "PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/src/python")

function(dpcheck_add_pytest name)
  # Skips and failures are both listed, since a -r here replaces any in PYTEST_ADDOPTS.
  add_test(NAME ${name}.py
           COMMAND "${Python_EXECUTABLE}" -m pytest -q -rfEs --tb=short -p no:cacheprovider
                   --rootdir "${PROJECT_SOURCE_DIR}" ${ARGN})
  set_tests_properties(${name}.py PROPERTIES ENVIRONMENT_MODIFICATION "${environment}" TIMEOUT 7200)
  foreach(file IN LISTS ARGN)
    file(STRINGS "${file}" uses REGEX "real_gpu[,)\"]")
    if(uses)
      set_tests_properties(${name}.py PROPERTIES LABELS gpu)
    endif()
  endforeach()
endfunction()

# A suite for each folder. The corpus of scripts has its own, or its folder would keep one core busy alone at the end.
set(script_corpus "${CMAKE_CURRENT_SOURCE_DIR}/python/capture/test_cases_as_scripts.py")
dpcheck_add_pytest(python/capture/cases "${script_corpus}")
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" test_*.py)
list(TRANSFORM folders REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB files ${folder}/test_*.py)
  list(REMOVE_ITEM files "${script_corpus}")
  dpcheck_add_pytest(${folder} ${files})
endforeach()

# The longest start first, and the short ones fill the gaps.
set(cost 1000)
foreach(suite python/live python/capture python/capture/cases supervisor/diagnose python supervisor/workers models virtual_gpu
              supervisor/workers/faults supervisor/hardware/soak supervisor/workers/hosts supervisor/judge install)
  math(EXPR cost "${cost} - 1")
  set_tests_properties(${suite}.py PROPERTIES COST ${cost})
endforeach()
