# The extension that makes a Python interpreter a worker, and the package beside it.
file(GLOB extension_sources CONFIGURE_DEPENDS engine/bindings/*.cpp)
Python_add_library(dpcheck_python MODULE WITH_SOABI ${extension_sources})
set_target_properties(dpcheck_python PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON CXX_VISIBILITY_PRESET hidden)
find_library(torch_python torch_python PATHS "${DPCHECK_TORCH_DIR}/lib" "${DPCHECK_TORCH_LIB}" NO_DEFAULT_PATH NO_CACHE REQUIRED)
target_link_libraries(dpcheck_python PRIVATE dpcheck_engine dpcheck_common "${torch_python}")
target_compile_options(dpcheck_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-attributes -Wno-stringop-overflow>)
dpcheck_use_engine_header(dpcheck_python)

file(MAKE_DIRECTORY "${DPCHECK_ENGINE_DIR}/python")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/python/dpcheck" "${DPCHECK_ENGINE_DIR}/python/dpcheck" SYMBOLIC)
file(WRITE "${DPCHECK_ENGINE_DIR}/python.txt" "${Python_EXECUTABLE}\n")
file(WRITE "${DPCHECK_ENGINE_DIR}/versions.txt" "${Python_VERSION} ${DPCHECK_TORCH_VERSION}\n")

install(TARGETS dpcheck_python DESTINATION lib/dpcheck)
install(FILES "${DPCHECK_ENGINE_DIR}/python.txt" "${DPCHECK_ENGINE_DIR}/versions.txt" DESTINATION lib/dpcheck)
install(DIRECTORY python/dpcheck DESTINATION lib/dpcheck/python PATTERN __pycache__ EXCLUDE)
