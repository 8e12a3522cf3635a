# What a wheel holds besides the Python package: the command, and the sources that dpcheck/_build.py makes the engine
# from. The engine is not built here, since the torch that will load it is not known yet.

set(command_files DESTINATION dpcheck/_bin COMPONENT wheel-command)

# A wheel built where there is MPI must still start where there is none, so the command that needs it is a second one.
get_target_property(command_sources dpcheck SOURCES)
if(command_sources MATCHES "/mpi\\.cpp")
  set_target_properties(dpcheck PROPERTIES OUTPUT_NAME dpcheck-mpi)
  add_executable(dpcheck_plain src/supervisor/workers/no_mpi.cpp)
  target_include_directories(dpcheck_plain PRIVATE src)
  target_link_libraries(dpcheck_plain PRIVATE dpcheck_cli dpcheck_supervisor)
  set_target_properties(dpcheck_plain PROPERTIES OUTPUT_NAME dpcheck)
  install(TARGETS dpcheck_plain ${command_files})
endif()
install(TARGETS dpcheck ${command_files})

# The commands find these beside them.
find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
foreach(library fmt::fmt yaml-cpp::yaml-cpp yaml-cpp)
  if(TARGET ${library})
    get_target_property(type ${library} TYPE)
    if(type STREQUAL SHARED_LIBRARY)
      install(FILES $<TARGET_FILE:${library}> RENAME $<TARGET_SONAME_FILE_NAME:${library}> ${command_files})
    endif()
  endif()
endforeach()

install(FILES CMakeLists.txt DESTINATION dpcheck/_sources COMPONENT wheel-sources)
install(DIRECTORY src DESTINATION dpcheck/_sources COMPONENT wheel-sources PATTERN __pycache__ EXCLUDE)

# nlohmann/json is the one library that the engine needs and torch does not bring.
find_package(nlohmann_json REQUIRED)
get_target_property(json_includes nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
list(GET json_includes 0 json_include)
set(json_package "${PROJECT_BINARY_DIR}/json")
file(WRITE "${json_package}/nlohmann_jsonConfig.cmake" [[
add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
target_include_directories(nlohmann_json::nlohmann_json INTERFACE "${CMAKE_CURRENT_LIST_DIR}/include")
]])
include(CMakePackageConfigHelpers)
write_basic_package_version_file("${json_package}/nlohmann_jsonConfigVersion.cmake" VERSION ${nlohmann_json_VERSION}
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(DIRECTORY "${json_package}" DESTINATION dpcheck/_sources COMPONENT wheel-sources)
install(DIRECTORY "${json_include}/nlohmann" DESTINATION dpcheck/_sources/json/include COMPONENT wheel-sources)
