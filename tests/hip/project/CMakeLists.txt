cmake_minimum_required(VERSION 3.21)
project(greetings CXX)

find_package(hip REQUIRED)
find_package(rocshmem 3.0 REQUIRED)
find_package(oxshmem 0.1 REQUIRED)

add_executable(greetings main.cpp greet.hip)
set_source_files_properties(greet.hip PROPERTIES LANGUAGE CXX)
target_link_libraries(greetings PRIVATE roc::rocshmem oxshmem::oxshmem hip::device)
