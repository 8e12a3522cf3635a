include_directories("${CMAKE_CURRENT_SOURCE_DIR}")
add_compile_definitions(DPCHECK_VERSION="${PROJECT_VERSION}")

find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
include(cmake/Schema.cmake)
include_directories("${DPCHECK_GENERATED}")

# Headers take longer to compile than any file here, so a target's files are compiled a folder at a time. Each further
# argument, such as `run+search`, names folders that go together.
function(dpcheck_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    string(REGEX MATCH "([a-z_]+)/[^/]*$" _ "${source}")
    set(group ${CMAKE_MATCH_1})
    foreach(together IN LISTS ARGN)
      string(REPLACE "+" ";" folders ${together})
      if(group IN_LIST folders)
        list(GET folders 0 group)
      endif()
    endforeach()
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Both sides link this, so it uses no fmt: the command has the system's, and the engine has torch's.
file(GLOB common_sources CONFIGURE_DEPENDS protocol/*.cpp os/*.cpp)
add_library(dpcheck_common STATIC ${common_sources})
set_target_properties(dpcheck_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(dpcheck_common PRIVATE nlohmann_json::nlohmann_json)

if(DPCHECK_BUILD_COMMAND)
  include(cmake/Command.cmake)
endif()
if(DPCHECK_BUILD_ENGINE)
  add_subdirectory(virtual_gpu)
  include(cmake/Engine.cmake)
  include(cmake/Python.cmake)
endif()
if(DPCHECK_BUILD_COMMAND AND DPCHECK_BUILD_ENGINE)
  # All that `dpcheck exec` needs where there is no GPU.
  add_custom_target(scripts DEPENDS dpcheck dpcheck_virtual_gpu dpcheck-worker dpcheck_python)
endif()
