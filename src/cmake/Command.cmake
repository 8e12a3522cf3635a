# The dpcheck command. Nothing here includes LibTorch.
option(DPCHECK_WITH_MPI "Use MPI if it is there" ON)
find_package(CLI11 2 REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(yaml-cpp REQUIRED)

file(GLOB_RECURSE supervisor_sources CONFIGURE_DEPENDS supervisor/*.cpp os/fence/*.cpp)
list(FILTER supervisor_sources EXCLUDE REGEX "mpi\\.cpp$|/supervisor/cli/")
# Objects, since nothing names a diagnosis and a linker would leave it out of an archive.
add_library(dpcheck_supervisor OBJECT ${supervisor_sources})
target_link_libraries(dpcheck_supervisor PUBLIC dpcheck_common fmt::fmt Threads::Threads
                      PRIVATE nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
dpcheck_compile_by_folder(dpcheck_supervisor diagnose+diagnoses+split judge+memory+hardware)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS supervisor/report/html.css)
file(READ supervisor/report/html.css style)
file(CONFIGURE OUTPUT generated/html_style.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)
target_include_directories(dpcheck_supervisor PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

file(GLOB command_sources CONFIGURE_DEPENDS supervisor/cli/*.cpp)
add_library(dpcheck_cli OBJECT ${command_sources})
target_link_libraries(dpcheck_cli PUBLIC dpcheck_supervisor CLI11::CLI11)
dpcheck_compile_by_folder(dpcheck_cli)

set(MPI_CXX_SKIP_MPICXX ON)
if(DPCHECK_WITH_MPI)
  find_package(MPI COMPONENTS CXX)
endif()
if(DPCHECK_WITH_MPI AND MPI_CXX_FOUND)
  add_executable(dpcheck supervisor/workers/mpi.cpp)
  target_link_libraries(dpcheck PRIVATE MPI::MPI_CXX)
else()
  add_executable(dpcheck supervisor/workers/no_mpi.cpp)
endif()
target_link_libraries(dpcheck PRIVATE dpcheck_cli dpcheck_supervisor)
set_target_properties(dpcheck PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS dpcheck DESTINATION bin)
