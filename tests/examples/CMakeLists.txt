# The C++ example, by its own CMakeLists.txt. Its find_package(dpcheck) finds this build's targets.
file(CONFIGURE OUTPUT "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/dpcheckConfig.cmake" CONTENT "")
unset(CMAKE_LIBRARY_OUTPUT_DIRECTORY)
add_compile_options(-O0 -g1)
add_subdirectory("${PROJECT_SOURCE_DIR}/docs/examples/cpp" cpp)
