if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
# The files with hot loops ask for -O3 themselves. Elsewhere it only makes the build slower.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(CMAKE_UNITY_BUILD "Compile each folder as one translation unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, another clone's build, such as pip's, finds the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

option(SHARDCHECK_WARNINGS_AS_ERRORS "Fail on a compiler warning"
  $ENV{SHARDCHECK_WARNINGS_AS_ERRORS})

# Fused multiply-adds would make random data and rounding depend on the processor.
set(options -ffp-contract=off -fno-semantic-interposition -Wall -Wextra)
if(APPLE)
  list(REMOVE_ITEM options -fno-semantic-interposition)  # It means something only for ELF.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND options -Wno-restrict)  # It fires inside std::string: GCC bug 105329.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_UNITY_BUILD)
  list(APPEND options -Wno-subobject-linkage)  # It takes each source of a batch for a header.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND options -fpch-preprocess)  # So that ccache sees a precompiled header.
  # These fire inside small_vector, on copies from its inline items that no size can reach. A pragma
  # would be narrower, but GCC forgets those of a precompiled header.
  list(APPEND options -Wno-array-bounds -Wno-stringop-overread -Wno-stringop-overflow)
endif()
if(SHARDCHECK_WARNINGS_AS_ERRORS)
  list(APPEND options -Werror)
endif()
if(SHARDCHECK_SANITIZERS)
  list(APPEND options -fsanitize=${SHARDCHECK_SANITIZERS} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SHARDCHECK_SANITIZERS})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${options}>")
