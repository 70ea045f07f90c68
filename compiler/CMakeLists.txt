shardcheck_library(compiler)
target_include_directories(shardcheck_compiler SYSTEM PRIVATE ${YAML_CPP_INCLUDE_DIR})
target_link_libraries(shardcheck_compiler PUBLIC shardcheck_core PRIVATE ${YAML_CPP_LIBRARY})
