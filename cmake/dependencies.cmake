find_package(Threads REQUIRED)
find_package(Boost 1.81 QUIET)
find_package(Eigen3 QUIET NO_MODULE)
find_package(fmt QUIET)
find_package(nlohmann_json 3 QUIET)
find_package(CLI11 QUIET)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h)
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp)

# Static libraries are preferred, so that the program needs only the C and C++ runtimes.
find_path(YAML_CPP_INCLUDE_DIR yaml-cpp/yaml.h)
find_library(YAML_CPP_LIBRARY NAMES libyaml-cpp.a yaml-cpp)
find_path(ZLIB_INCLUDE_DIR zlib.h)
find_library(ZLIB_LIBRARY NAMES libz.a z)

# Sets NAME_SOURCE_DIR to one commit of a library that Homebrew lacks. Its own build is not used.
macro(shardcheck_fetch name repository commit)
  include(FetchContent)
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${commit} GIT_SUBMODULES ""
    SOURCE_SUBDIR no-build)
  FetchContent_MakeAvailable(${name})
endmacro()

if(APPLE AND NOT RANDOM123_INCLUDE_DIR)
  shardcheck_fetch(random123 https://github.com/DEShawResearch/random123.git
    9545ff6413f258be2f04c1d319d99aaef7521150)
  set(RANDOM123_INCLUDE_DIR ${random123_SOURCE_DIR}/include)
endif()

include(cmake/missing_libraries.cmake)

# Our own headers, and the header-only libraries that any folder may use.
add_library(shardcheck_headers INTERFACE)
target_include_directories(shardcheck_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(shardcheck_headers SYSTEM INTERFACE
  ${RANDOM123_INCLUDE_DIR} ${UTFCPP_INCLUDE_DIR}
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(shardcheck_headers INTERFACE SHARDCHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardcheck_headers INTERFACE
  Boost::headers nlohmann_json::nlohmann_json Threads::Threads)
