# Everything that includes LibTorch.

# See engine/parallel/gloo_names.h.
set(gloo_stand_ins "${CMAKE_CURRENT_BINARY_DIR}/gloo_stand_ins")
foreach(header algorithm.h common/error.h context.h rendezvous/store.h transport/device.h)
  file(CONFIGURE OUTPUT "${gloo_stand_ins}/gloo/${header}" CONTENT "#include \"engine/parallel/gloo_names.h\"\n")
endforeach()

# A precompiled header serves only code that is compiled alike, and CMake would give an executable -fPIE.
function(dpcheck_use_engine_header target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC)
  target_compile_definitions(${target} PRIVATE dpcheck_engine_EXPORTS)
  target_precompile_headers(${target} REUSE_FROM dpcheck_engine)
endfunction()

file(GLOB engine_sources CONFIGURE_DEPENDS engine/*/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/(nccl|cuda|main)\\.cpp$|/engine/bindings/")
add_library(dpcheck_engine SHARED ${engine_sources})
add_library(dpcheck::dpcheck ALIAS dpcheck_engine)
set_target_properties(dpcheck_engine PROPERTIES OUTPUT_NAME dpcheck)
target_include_directories(dpcheck_engine PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}/include" PRIVATE "${gloo_stand_ins}")
target_compile_definitions(dpcheck_engine INTERFACE DPCHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(dpcheck_engine PUBLIC dpcheck::torch Threads::Threads
                      PRIVATE dpcheck_common nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
dpcheck_compile_by_folder(dpcheck_engine tensors+parallel hardware+devices+memory
                          intercept+strategies run+search+worker+script)
# GCC misreads LibTorch's null-tensor singleton.
target_compile_options(dpcheck_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
target_precompile_headers(dpcheck_engine PRIVATE <ATen/ATen.h> <torch/csrc/autograd/function.h> <torch/library.h>
                          <torch/nn/module.h> <fmt/format.h>)

add_executable(dpcheck-worker engine/cpp/main.cpp)
set_target_properties(dpcheck-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${DPCHECK_ENGINE_DIR}")
target_link_libraries(dpcheck-worker PRIVATE dpcheck_engine)
dpcheck_use_engine_header(dpcheck-worker)

# -g1 gives findings their lines. One translation unit, since LibTorch's headers take longer than all the models.
file(GLOB model_sources CONFIGURE_DEPENDS models/*.cpp)
add_library(dpcheck_models MODULE ${model_sources})
set_target_properties(dpcheck_models PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(dpcheck_models PRIVATE -g1 -O0)
target_link_libraries(dpcheck_models PRIVATE dpcheck_engine)
install(TARGETS dpcheck_engine dpcheck_virtual_gpu dpcheck-worker dpcheck_models DESTINATION lib/dpcheck)

# NCCL for C++ ranks needs a CUDA build of torch and CUDA's headers. Virtual GPUs and Python models need neither.
# NVIDIA's wheels lack crt/, and triton's has it, so no toolkit is needed.
find_path(DPCHECK_CUDA_INCLUDE crt/host_config.h
          HINTS "${DPCHECK_TORCH_DIR}/../nvidia/cu13/include" "${DPCHECK_TORCH_DIR}/../triton/backends/nvidia/include"
                ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include)
find_path(DPCHECK_NCCL_INCLUDE nccl.h HINTS "${DPCHECK_TORCH_DIR}/../nvidia/nccl/include")
if(EXISTS "${DPCHECK_TORCH_LIB}/libtorch_cuda.so" AND DPCHECK_CUDA_INCLUDE AND DPCHECK_NCCL_INCLUDE)
  file(GLOB wheel_includes "${DPCHECK_TORCH_DIR}/../nvidia/*/include")
  add_library(dpcheck_cuda MODULE engine/parallel/nccl.cpp engine/devices/cuda.cpp)
  set_target_properties(dpcheck_cuda PROPERTIES UNITY_BUILD ON)
  set(cuda_stand_ins "${CMAKE_CURRENT_BINARY_DIR}/cuda_stand_ins")
  file(CONFIGURE OUTPUT "${cuda_stand_ins}/nv/target" CONTENT "#include \"engine/devices/host_target.h\"\n")
  target_include_directories(dpcheck_cuda SYSTEM PRIVATE "${cuda_stand_ins}" "${DPCHECK_NCCL_INCLUDE}" ${wheel_includes}
                             "${DPCHECK_CUDA_INCLUDE}")
  target_compile_definitions(dpcheck_cuda PRIVATE USE_C10D_NCCL)
  target_link_libraries(dpcheck_cuda PRIVATE dpcheck::torch "${DPCHECK_TORCH_LIB}/libtorch_cuda.so"
                        "${DPCHECK_TORCH_LIB}/libc10_cuda.so")
  install(TARGETS dpcheck_cuda DESTINATION lib/dpcheck)
else()
  message(STATUS "No CUDA headers or no CUDA in torch: C++ models get no NCCL")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/Statistics.cmake")
