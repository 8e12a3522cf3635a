# What pip puts into a wheel besides the Python package: the command, and the sources that an engine is made from where
# none fits. launch/wheel adds ready engines.

install(TARGETS dpcheck DESTINATION dpcheck/_bin COMPONENT wheel-command)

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
