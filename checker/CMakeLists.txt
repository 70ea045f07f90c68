shardcheck_folders(checker
  FOLDERS result values calls importers plan diagnosis commands report
  USES shardcheck_compiler)
set_source_files_properties(values/distance.cpp values/pieces.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math")
set_source_files_properties(importers/dumps/json.cpp importers/dumps/pickle.cpp PROPERTIES
  COMPILE_OPTIONS -O3)
shardcheck_embed(shardcheck_checker_report page ${CMAKE_CURRENT_SOURCE_DIR}/report/html *)
