# What find_package(dpcheck) needs. Each program and library is installed where it is defined.

if(DPCHECK_BUILD_COMMAND)
  add_executable(dpcheck::command ALIAS dpcheck)
endif()
if(NOT DPCHECK_BUILD_ENGINE)
  return()
endif()

include(CMakePackageConfigHelpers)
set(package_folder "${PROJECT_BINARY_DIR}/package")
configure_file("${CMAKE_CURRENT_LIST_DIR}/dpcheckConfig.cmake.in" "${package_folder}/dpcheckConfig.cmake" @ONLY)
write_basic_package_version_file("${package_folder}/dpcheckConfigVersion.cmake" COMPATIBILITY SameMinorVersion)

install(FILES "${package_folder}/dpcheckConfig.cmake" "${package_folder}/dpcheckConfigVersion.cmake"
              "${CMAKE_CURRENT_LIST_DIR}/Torch.cmake" DESTINATION lib/cmake/dpcheck)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/src/include/dpcheck" DESTINATION include)
