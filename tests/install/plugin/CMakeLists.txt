cmake_minimum_required(VERSION 3.25)
project(plugin CXX)

find_package(dpcheck 0.1 REQUIRED)
add_library(centred MODULE centred.cpp)
target_link_libraries(centred PRIVATE dpcheck::dpcheck)

file(GENERATE OUTPUT command.txt CONTENT $<TARGET_FILE:dpcheck::command>)
