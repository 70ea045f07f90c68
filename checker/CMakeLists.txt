shardcheck_folders(checker
  FOLDERS result values calls importers postmortem configs estimate plan search diagnosis scripts commands report
  USES shardcheck_compiler ${ZLIB_LIBRARY})
target_include_directories(shardcheck_checker_importers SYSTEM PRIVATE ${ZLIB_INCLUDE_DIR})
shardcheck_optimise_lightly(shardcheck_checker_postmortem shardcheck_checker_configs
  shardcheck_checker_diagnosis shardcheck_checker_commands)
shardcheck_compile_with("-O3;-fno-trapping-math;-fopenmp-simd" values/distance.cpp values/pieces.cpp)
shardcheck_compile_with(-O3 importers/dumps/json.cpp importers/dumps/pickle.cpp
  importers/logs/call_line.cpp importers/text/fields.cpp importers/text/marks.cpp)
shardcheck_embed(shardcheck_checker_report page ${CMAKE_CURRENT_SOURCE_DIR}/report/html *)
