add_library(dpcheck_virtual_gpu SHARED
  aliases.cpp api.cpp collectives.cpp devices.cpp driver_fence.cpp generator.cpp hooks.cpp host_kernel.cpp
  kernels.cpp layouts.cpp memory.cpp pinned.cpp placement.cpp python_ops.cpp refusal.cpp rules.cpp
  stand_ins/attention.cpp stand_ins/cells.cpp stand_ins/core.cpp stand_ins/cudnn_rules.cpp stand_ins/rnn.cpp
  stand_ins/sync_batch_norm.cpp)
target_include_directories(dpcheck_virtual_gpu PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}/..")
target_link_libraries(dpcheck_virtual_gpu PRIVATE dpcheck::torch)
target_compile_definitions(dpcheck_virtual_gpu PRIVATE AT_PER_OPERATOR_HEADERS NDEBUG)
target_precompile_headers(dpcheck_virtual_gpu PRIVATE
  <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
set_target_properties(dpcheck_virtual_gpu PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
