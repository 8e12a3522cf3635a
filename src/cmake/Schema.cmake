# The C++ side of what crosses to Python. It is made at configuration, so that the linters find it without a build.
if(NOT Python_EXECUTABLE)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
endif()
set(schema "${CMAKE_CURRENT_LIST_DIR}/schema.py" "${CMAKE_CURRENT_SOURCE_DIR}/python/dpcheck/_schema.py")
set(DPCHECK_GENERATED "${CMAKE_CURRENT_BINARY_DIR}/generated" CACHE INTERNAL "")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
file(MAKE_DIRECTORY "${DPCHECK_GENERATED}")
execute_process(COMMAND "${Python_EXECUTABLE}" -B ${schema} "${DPCHECK_GENERATED}" COMMAND_ERROR_IS_FATAL ANY)
