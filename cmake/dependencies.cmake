find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(CLI11 REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

# Static libraries are preferred, so that the program needs only the C and C++ runtimes.
find_path(YAML_CPP_INCLUDE_DIR yaml-cpp/yaml.h REQUIRED)
find_library(YAML_CPP_LIBRARY NAMES libyaml-cpp.a yaml-cpp REQUIRED)
find_path(ZLIB_INCLUDE_DIR zlib.h REQUIRED)
find_library(ZLIB_LIBRARY NAMES libz.a z REQUIRED)

# Our own headers, and the header-only libraries that any folder may use.
add_library(shardcheck_headers INTERFACE)
target_include_directories(shardcheck_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(shardcheck_headers SYSTEM INTERFACE
  ${RANDOM123_INCLUDE_DIR} ${UTFCPP_INCLUDE_DIR}
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(shardcheck_headers INTERFACE SHARDCHECK_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardcheck_headers INTERFACE
  Boost::headers nlohmann_json::nlohmann_json Threads::Threads)
