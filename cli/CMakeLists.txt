file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(shardcheck ${sources})
target_link_libraries(shardcheck PRIVATE shardcheck_checker shardcheck_sim CLI11::CLI11)
set_source_files_properties(options.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDCHECK_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -Os)
install(TARGETS shardcheck)

file(GLOB starters CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/specs/starters/*.yaml)
file(GLOB schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schemas/*.json)
shardcheck_embed(shardcheck starters ${starters})
shardcheck_embed(shardcheck schemas ${schemas})
