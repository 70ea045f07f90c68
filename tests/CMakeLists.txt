find_package(Boost 1.81 REQUIRED COMPONENTS unit_test_framework)
find_package(rapidcheck QUIET)

# Tests are many and spend their time in the libraries, so they are compiled for a quick build.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

if(NOT rapidcheck_FOUND)
  shardcheck_fetch(rapidcheck https://github.com/emil-e/rapidcheck.git
    ff6af6fc683159deb51c543b065eba14dfcf329b)
  file(GLOB_RECURSE sources ${rapidcheck_SOURCE_DIR}/src/*.cpp)
  add_library(rapidcheck STATIC ${sources})
  target_include_directories(rapidcheck SYSTEM PUBLIC ${rapidcheck_SOURCE_DIR}/include)
  target_compile_options(rapidcheck PRIVATE -w)
endif()

add_library(shardcheck_test_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(shardcheck_test_headers PUBLIC shardcheck_headers Boost::unit_test_framework)
target_compile_definitions(shardcheck_test_headers PUBLIC BOOST_TEST_DYN_LINK)
target_precompile_headers(shardcheck_test_headers PRIVATE
  ${SHARDCHECK_COMMON_HEADERS} <boost/test/unit_test.hpp> <boost/test/data/test_case.hpp>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(shardcheck_test_support OBJECT ${support_sources})
target_link_libraries(shardcheck_test_support PUBLIC
  shardcheck_checker shardcheck_sim Boost::unit_test_framework rapidcheck)
target_compile_definitions(shardcheck_test_support PUBLIC BOOST_TEST_DYN_LINK PRIVATE
  SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SHARDCHECK_PROGRAM="$<TARGET_FILE:shardcheck>")

set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# An executable is compiled with -fPIE, and could not use a header that was compiled with -fPIC.
get_directory_property(test_options COMPILE_OPTIONS)
list(APPEND test_options -fPIC)

# One program, test_FOLDER, from the tests of one source folder.
function(shardcheck_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*_test.cpp)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE shardcheck_test_support)
  # The linker keeps the first copy of a template, which should not be a test's unoptimised one.
  if(NOT APPLE AND NOT WHEEL_PLATFORM)  # Those linkers lack the option.
    target_link_options(test_${folder} PRIVATE
      "LINKER:--whole-archive,$<TARGET_FILE:shardcheck_core>,$<TARGET_FILE:shardcheck_compiler>,--no-whole-archive")
  endif()
  target_precompile_headers(test_${folder} REUSE_FROM shardcheck_test_headers)
  set_target_properties(test_${folder} PROPERTIES COMPILE_OPTIONS "${test_options}")
  add_dependencies(test_${folder} shardcheck)
  add_test(NAME ${folder} COMMAND test_${folder} --report_level=short)
endfunction()

# A suite that this build cannot run is still listed, so that its absence is seen.
function(skipped_suite name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
endfunction()

foreach(folder core sim compiler checker cli records traces)
  shardcheck_tests(${folder})
endforeach()
target_sources(test_traces PRIVATE traces/jobs.cpp)
if(SHARDCHECK_REAL)
  add_subdirectory(real)
else()
  skipped_suite(real "the build has SHARDCHECK_REAL=OFF")
  target_sources(test_cli PRIVATE cli/without_real.cpp)
endif()
add_subdirectory(fuzz)
