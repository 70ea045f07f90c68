cmake_minimum_required(VERSION 3.22)
project(shardcheck VERSION 0.1.0 LANGUAGES CXX)

option(SHARDCHECK_TESTS "Build the tests" OFF)
option(SHARDCHECK_REAL "Build real/, which runs a process for each rank and needs Linux" ON)
option(SHARDCHECK_VECTOR_LOOPS "Also build the AVX2 and AVX-512 loops on x86" ON)
set(SHARDCHECK_SANITIZERS "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/compiler_options.cmake)
include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/folders.cmake)

add_subdirectory(core)
add_subdirectory(compiler)
add_subdirectory(sim)
if(SHARDCHECK_REAL)
  add_subdirectory(real)
endif()
add_subdirectory(checker)
add_subdirectory(cli)

include(cmake/packaging.cmake)

if(SHARDCHECK_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
