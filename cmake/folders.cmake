# The headers that nearly every file reads, compiled once.
set(SHARDCHECK_COMMON_HEADERS <algorithm> <array> <cmath> <deque> <filesystem> <functional> <map>
  <memory> <mutex> <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
  <boost/container/small_vector.hpp> <fmt/core.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(shardcheck_precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(shardcheck_precompiled PRIVATE shardcheck_headers)
target_precompile_headers(shardcheck_precompiled PRIVATE ${SHARDCHECK_COMMON_HEADERS})

# Gives some files of the current folder flags of their own, which rule out the precompiled header.
function(shardcheck_compile_with options)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# For targets in which a run spends next to no time. They compile a third sooner at -O1.
function(shardcheck_optimise_lightly)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endforeach()
endfunction()

# Makes the static library shardcheck_LAYER from the folders of the current one, which are listed
# lowest first; `.` stands for the files that lie directly in it. A folder may include only those
# before it, which tests/product/test_layers.py checks.
#
# Each folder is a target, such as shardcheck_core_base, and is compiled as one translation unit:
# most of a file's time goes on the templates that it shares with its neighbours. So names that are
# private to a file must differ within its folder. -DCMAKE_UNITY_BUILD=OFF compiles file by file.
function(shardcheck_folders layer)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;USES;EXCLUDE")
  add_library(shardcheck_${layer} STATIC)
  target_link_libraries(shardcheck_${layer} PUBLIC shardcheck_headers ${arg_USES})
  foreach(folder ${arg_FOLDERS})
    set(found CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
    if(folder STREQUAL ".")
      set(target shardcheck_${layer}_top)
      file(GLOB sources ${found})
    else()
      set(target shardcheck_${layer}_${folder})
      file(GLOB_RECURSE sources ${found})
    endif()
    list(REMOVE_ITEM sources ${arg_EXCLUDE} "")
    if(NOT sources)
      continue()
    endif()
    add_library(${target} OBJECT ${sources})
    target_link_libraries(${target} PRIVATE shardcheck_headers)
    target_precompile_headers(${target} REUSE_FROM shardcheck_precompiled)
    target_sources(shardcheck_${layer} PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endfunction()
