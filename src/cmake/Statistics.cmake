# The loops behind engine/tensors/statistics.h.

# No option here changes a result. Fused multiply-adds would, and only on some processors.
set_source_files_properties(engine/tensors/cpu_loop.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math;-ffp-contract=off")

# The kernel is optional. It has a command of its own, since enable_language(CUDA) fails outright on a bad toolkit.
if(NOT TARGET dpcheck_cuda)
  return()
endif()
find_program(DPCHECK_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
             DOC "Compiles the kernel that compares tensors on a GPU; OFF leaves it out")
# all-major is machine code for each generation that this nvcc knows, and PTX for later ones.
# With --threads, nvcc 13.0 races on its own temporary files.
set(nvcc "${DPCHECK_NVCC}" -ccbin "${CMAKE_CXX_COMPILER}" -std=c++17 -O2 -arch=all-major --no-device-link -shared
         -cudart static -Xcompiler -fPIC -Xlinker --exclude-libs=ALL)

set(nvcc_status "not found")
if(DPCHECK_NVCC)
  set(probe "${CMAKE_CURRENT_BINARY_DIR}/nvcc_probe")
  file(WRITE "${probe}.cu" "#include <cuda_bf16.h>\n#include <cmath>\n#include <mutex>\n__global__ void probe() {}\n")
  # A dry run tries the options, and one generation then tries the compilers in a fraction of the time of all.
  execute_process(COMMAND ${nvcc} --dryrun "${probe}.cu" -o "${probe}.so" RESULT_VARIABLE nvcc_status
                  OUTPUT_FILE "${probe}.log" ERROR_FILE "${probe}.log")
  if(nvcc_status EQUAL 0)
    set(one_generation ${nvcc})
    list(REMOVE_ITEM one_generation -arch=all-major)
    execute_process(COMMAND ${one_generation} "${probe}.cu" -o "${probe}.so" RESULT_VARIABLE nvcc_status
                    OUTPUT_FILE "${probe}.log" ERROR_FILE "${probe}.log")
  endif()
endif()

set(without_kernel "GPUs compare tensors with LibTorch's operators, which is slower")
set(kernel "${DPCHECK_ENGINE_DIR}/libdpcheck_kernel.so")
if(nvcc_status EQUAL 0)
  add_custom_command(OUTPUT "${kernel}"
                     COMMAND "${CMAKE_COMMAND}" -E rm -f "${kernel}"
                     COMMAND ${nvcc} -I "${CMAKE_CURRENT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}/engine/tensors/gpu_kernel.cu"
                             -o "${kernel}" || "${CMAKE_COMMAND}" -E echo "warning: nvcc failed, so ${without_kernel}"
                     DEPENDS engine/tensors/gpu_kernel.cu engine/tensors/gpu_kernel.h engine/tensors/error_sums.h
                     COMMENT "Building the CUDA kernel" VERBATIM)
  add_custom_target(dpcheck_kernel ALL DEPENDS "${kernel}")
  install(PROGRAMS "${kernel}" DESTINATION lib/dpcheck OPTIONAL)
else()
  file(REMOVE "${kernel}")
  message(STATUS "No usable nvcc: ${without_kernel}")
endif()
