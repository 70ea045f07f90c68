shardcheck_library(core)
target_include_directories(shardcheck_core PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(shardcheck_core SYSTEM PUBLIC ${RANDOM123_INCLUDE_DIR}
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(shardcheck_core PUBLIC Threads::Threads PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(elements.cpp PROPERTIES COMPILE_OPTIONS -O3)
