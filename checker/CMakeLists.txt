shardcheck_library(checker)
target_link_libraries(shardcheck_checker PUBLIC shardcheck_compiler PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(values/distance.cpp values/pieces.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

file(GLOB page CONFIGURE_DEPENDS report/html/*)
shardcheck_embed(shardcheck_checker page ${page})
