find_package(GTest REQUIRED)
include(GoogleTest)
include_directories("${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")

add_subdirectory(virtual_gpu)
