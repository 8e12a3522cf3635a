include_directories("${CMAKE_CURRENT_SOURCE_DIR}")

if(DPCHECK_BUILD_ENGINE)
  add_subdirectory(virtual_gpu)
endif()
