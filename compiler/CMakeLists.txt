shardcheck_folders(compiler
  FOLDERS syntax ops spec eval read autodiff expand partition schedule .
  USES shardcheck_core ${YAML_CPP_LIBRARY})
target_include_directories(shardcheck_compiler_syntax SYSTEM PRIVATE ${YAML_CPP_INCLUDE_DIR})
