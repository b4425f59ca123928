cmake_minimum_required(VERSION 3.18)
project(embed LANGUAGES CXX)

find_package(pjrt_bridge CONFIG REQUIRED)
add_executable(embed main.cc)
target_link_libraries(embed PRIVATE pjrt_bridge::core)
