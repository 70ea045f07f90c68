# The libraries that have a compiled part in C++, and so must be built against zig's libc++.
cmake_minimum_required(VERSION 3.22)
project(wheel_libraries LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-O2 -w)

# yaml-cpp's own build goes file by file, which takes several times as long.
file(GLOB sources ${YAML_CPP_SOURCE}/src/*.cpp)
add_library(yaml-cpp STATIC ${sources})
target_include_directories(yaml-cpp PRIVATE ${YAML_CPP_SOURCE}/include)
set_target_properties(yaml-cpp PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
install(TARGETS yaml-cpp)
install(DIRECTORY ${YAML_CPP_SOURCE}/include/ DESTINATION include)

# The program and the CUDA module each have a copy of libc++, which tells types apart by address. So
# one could not catch the other's exceptions. This build of its file compares their names.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(type_names OBJECT ${ZIG_LIBRARY}/libcxxabi/src/private_typeinfo.cpp)
  target_compile_definitions(type_names PRIVATE
    NDEBUG _LIBCXXABI_BUILDING_LIBRARY _LIBCPP_TYPEINFO_COMPARISON_IMPLEMENTATION=2)
  install(FILES $<TARGET_OBJECTS:type_names> DESTINATION lib RENAME type_names.o)
endif()

if(SHARDCHECK_TESTS)
  find_package(Boost REQUIRED)
  file(CONFIGURE OUTPUT boost_test.cpp CONTENT "#include <boost/test/included/unit_test.hpp>\n")
  add_library(boost_unit_test_framework STATIC ${PROJECT_BINARY_DIR}/boost_test.cpp)
  target_compile_definitions(boost_unit_test_framework PRIVATE
    BOOST_TEST_NO_MAIN BOOST_TEST_ALTERNATIVE_INIT_API)
  target_compile_options(boost_unit_test_framework PRIVATE -O0)
  target_link_libraries(boost_unit_test_framework PRIVATE Boost::headers)
  install(TARGETS boost_unit_test_framework)
endif()
