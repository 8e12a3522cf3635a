# The dpcheck command. Nothing here includes LibTorch.
option(DPCHECK_STATIC "Link fmt and the C++ library into the command" OFF)
find_package(CLI11 2 REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(yaml-cpp REQUIRED)

file(GLOB_RECURSE supervisor_sources CONFIGURE_DEPENDS supervisor/*.cpp os/fence/*.cpp)
list(FILTER supervisor_sources EXCLUDE REGEX "/supervisor/cli/")
# Objects, since nothing names a diagnosis and a linker would leave it out of an archive.
add_library(dpcheck_supervisor OBJECT ${supervisor_sources})
target_link_libraries(dpcheck_supervisor PUBLIC dpcheck_common Threads::Threads ${CMAKE_DL_LIBS}
                             $<IF:$<BOOL:${DPCHECK_STATIC}>,fmt::fmt-header-only,fmt::fmt>
                      PRIVATE nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
dpcheck_compile_by_folder(dpcheck_supervisor diagnose+diagnoses+split loop+sharded judge+hardware memory+watch)
target_precompile_headers(dpcheck_supervisor PRIVATE <algorithm> <filesystem> <fstream> <ranges> <regex> <thread>
                          <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp> protocol/request.h)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS supervisor/report/html.css)
file(READ supervisor/report/html.css style)
file(CONFIGURE OUTPUT generated/html_style.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)

file(GLOB command_sources CONFIGURE_DEPENDS supervisor/cli/*.cpp)
add_executable(dpcheck ${command_sources})
target_link_libraries(dpcheck PRIVATE dpcheck_supervisor CLI11::CLI11)
dpcheck_compile_by_folder(dpcheck)
if(DPCHECK_STATIC)
  target_link_options(dpcheck PRIVATE -static-libstdc++ -static-libgcc)
endif()
set_target_properties(dpcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS dpcheck DESTINATION bin)
