add_library(dpcheck_virtual_gpu SHARED
  aliases.cpp api.cpp cards.cpp collectives.cpp devices.cpp driver_fence.cpp faults.cpp generator.cpp hooks.cpp
  host_kernel.cpp kernels.cpp layouts.cpp memory.cpp pinned.cpp argument_checks.cpp python_ops.cpp refusal.cpp rules.cpp
  widening.cpp result_shapes.cpp shape_rules.cpp shapes_only.cpp stand_ins/cudnn_memory.cpp stand_ins/rnn_footprint.cpp
  stand_ins/attention.cpp stand_ins/cells.cpp stand_ins/core.cpp stand_ins/cudnn_rules.cpp stand_ins/rnn.cpp
  stand_ins/long_packed.cpp stand_ins/rnn_layers.cpp stand_ins/sync_batch_norm.cpp guesses.cpp history.cpp
  host_weights.cpp workspace.cpp)
target_include_directories(dpcheck_virtual_gpu PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}/..")
target_link_libraries(dpcheck_virtual_gpu PRIVATE dpcheck::torch)
target_compile_definitions(dpcheck_virtual_gpu PRIVATE AT_PER_OPERATOR_HEADERS NDEBUG)
set_target_properties(dpcheck_virtual_gpu PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# Parsing LibTorch's headers is most of the cost, so it is done once. -DCMAKE_UNITY_BUILD=OFF suits clang-tidy.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(dpcheck_virtual_gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

# conda's torch/lib holds links into the environment's lib, whose newer libstdc++ LibTorch needs. This library is loaded
# first, so it decides which libstdc++ the process gets.
file(REAL_PATH "${DPCHECK_TORCH_LIB}/libtorch_cpu.so" _real_library)
cmake_path(GET _real_library PARENT_PATH _real_folder)
target_link_options(dpcheck_virtual_gpu PUBLIC "LINKER:-rpath,${_real_folder}")
