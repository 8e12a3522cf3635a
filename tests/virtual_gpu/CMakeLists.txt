if(NOT TARGET dpcheck_virtual_gpu)
  return()
endif()

add_executable(virtual_gpu_tests virtual_gpu_test.cpp)
target_link_libraries(virtual_gpu_tests PRIVATE dpcheck_virtual_gpu dpcheck::torch GTest::gtest_main)
# conda's LibTorch may need a newer libstdc++ than the compiler's, and finds it only at run time.
target_link_options(virtual_gpu_tests PRIVATE LINKER:--allow-shlib-undefined)
add_test(NAME virtual_gpu COMMAND virtual_gpu_tests)
