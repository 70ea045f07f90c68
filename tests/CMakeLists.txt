find_package(Boost REQUIRED COMPONENTS unit_test_framework)

# Tests are many and spend their time in the libraries, so they are compiled for a quick build.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(shardcheck_test_support OBJECT ${support_sources})
target_link_libraries(shardcheck_test_support PUBLIC
  shardcheck_checker shardcheck_sim Boost::unit_test_framework nlohmann_json::nlohmann_json)
target_compile_definitions(shardcheck_test_support PUBLIC BOOST_TEST_DYN_LINK PRIVATE
  SHARDCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SHARDCHECK_PROGRAM="$<TARGET_FILE:shardcheck>")

# One program, test_FOLDER, from the tests of one source folder.
function(shardcheck_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*_test.cpp)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE shardcheck_test_support)
  # The linker keeps the first copy of a template, which should not be a test's unoptimised one.
  target_link_options(test_${folder} PRIVATE
    "LINKER:--whole-archive,$<TARGET_FILE:shardcheck_core>,$<TARGET_FILE:shardcheck_compiler>,--no-whole-archive")
  add_dependencies(test_${folder} shardcheck)
  add_test(NAME ${folder} COMMAND test_${folder} --report_level=short)
endfunction()

foreach(folder core sim compiler checker cli records traces)
  shardcheck_tests(${folder})
endforeach()
target_sources(test_traces PRIVATE traces/jobs.cpp)
add_subdirectory(real)
add_subdirectory(fuzz)
