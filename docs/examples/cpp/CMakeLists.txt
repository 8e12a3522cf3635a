cmake_minimum_required(VERSION 3.25)
project(speech LANGUAGES CXX)

find_package(dpcheck REQUIRED)
find_package(GTest REQUIRED)

add_library(speech_plugin MODULE speech_plugin.cpp)
target_link_libraries(speech_plugin PRIVATE dpcheck::dpcheck)

add_executable(speech_test speech_test.cpp)
target_link_libraries(speech_test PRIVATE dpcheck::dpcheck GTest::gtest_main)
