# A project of a user's, which the tests build against an installed Tegula.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
find_package(Tegula 0.1 REQUIRED)

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE Tegula::tegula)
