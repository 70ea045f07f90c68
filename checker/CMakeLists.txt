shardcheck_library(checker)
target_link_libraries(shardcheck_checker PUBLIC shardcheck_compiler PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(values/distance.cpp values/pieces.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

shardcheck_embed(shardcheck_checker page ${CMAKE_CURRENT_SOURCE_DIR}/report/html *)
set_source_files_properties(traces/dumps/json.cpp traces/dumps/pickle.cpp PROPERTIES COMPILE_OPTIONS -O3)
